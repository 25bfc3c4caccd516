#pragma once

#include <cstdint>

#include "sym/expr.h"

namespace kiln::schedule {

/// A typical value of a size, for choices that affect only speed. Exact for a constant.
int64_t typical(const sym::Expr& size);

constexpr int64_t divideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t roundUp(int64_t a, int64_t b) { return divideUp(a, b) * b; }

}  // namespace kiln::schedule
