#pragma once

#include <cstdint>

#include "support/padding.h"
#include "sym/expr.h"

namespace kiln::schedule {

/// A typical value of a size, for choices that affect only speed. Exact for a constant.
int64_t typical(const sym::Expr& size);

/// The points that indices span if each symbolic extent is 1. What serves one image serves more.
int64_t leastCountOf(const sym::Exprs& axes);

constexpr int64_t divideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace kiln::schedule
