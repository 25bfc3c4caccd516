#pragma once

#include "ir/builder.h"

// Sorting is stable, and NaN counts as greater than every number.

namespace kiln::ops {

extern const ir::Op kTopPositions, kSortRows, kStartsRun;

ir::Value topPositions(ir::Builder& builder, const ir::Value& x, int64_t axis, const sym::Expr& count,
                       bool largest);

}  // namespace kiln::ops
