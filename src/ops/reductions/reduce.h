#pragma once

#include "ir/builder.h"

namespace kiln::ops {

extern const ir::Op kReduceSum, kReduceProd, kReduceMin, kReduceMax, kReduceAny, kReduceAll, kReduceMean;
extern const ir::Op kArgMin, kArgMax;

/// Applies a reduction over `axes`. An empty list reduces nothing, and no elements give the identity.
ir::Value reduce(ir::Builder& builder, const ir::Op& op, const ir::Value& x, const ir::Integers& axes,
                 bool keepDims);

/// Applies kArgMin or kArgMax. Of equal extremes it takes the first, or with `last` the last.
ir::Value argReduce(ir::Builder& builder, const ir::Op& op, const ir::Value& x, int64_t axis, bool keepDims,
                    bool last = false);

}  // namespace kiln::ops
