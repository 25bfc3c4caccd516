#pragma once

#include "ir/builder.h"

namespace kiln::ops {

/// Reducing no elements gives the identity, or NaN for a mean of floats. Any and all take bools.
extern const ir::Op kReduceSum, kReduceProd, kReduceMin, kReduceMax, kReduceAny, kReduceAll, kReduceMean;
/// Applies one of those over `axes`. An empty list reduces nothing.
ir::Value reduce(ir::Builder& builder, const ir::Op& op, const ir::Value& x, const ir::Integers& axes,
                 bool keepDims);

/// The i64 position of the extreme along an axis, which must not be empty. A NaN counts as the extreme.
extern const ir::Op kArgMin, kArgMax;
/// Applies one of those. Of equal extremes it takes the first, or with `last` the last.
ir::Value argReduce(ir::Builder& builder, const ir::Op& op, const ir::Value& x, int64_t axis, bool keepDims,
                    bool last = false);

}  // namespace kiln::ops
