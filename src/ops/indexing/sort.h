#pragma once

#include "ir/builder.h"

// Sorting is stable, and NaN counts as greater than every number.

namespace kiln::ops {

/// The i64 positions along `axis` of the `count` smallest or largest elements, the most extreme first.
extern const ir::Op kTopPositions;
ir::Value topPositions(ir::Builder& builder, const ir::Value& x, int64_t axis, const sym::Expr& count,
                       bool largest);

/// The i64 positions of a matrix's rows in lexicographic order.
extern const ir::Op kSortRows;
/// For each row of a matrix, whether it is the first or differs from the one before.
extern const ir::Op kStartsRun;

}  // namespace kiln::ops
