#pragma once

#include "sym/expr.h"

// What can be proven about an expression from the ranges of its symbols. False means "not proven".

namespace kiln::sym {

Range rangeOf(const Expr& expr);

bool provesNonNegative(const Expr& expr);
inline bool provesAtMost(const Expr& a, const Expr& b) { return provesNonNegative(b - a); }
inline bool provesLess(const Expr& a, const Expr& b) { return provesNonNegative(b - a - 1); }

}  // namespace kiln::sym
