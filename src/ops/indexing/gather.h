#pragma once

#include "ir/builder.h"

// Indexing by integer tensors. A negative index counts from the end; one out of range fails the run.

namespace kiln::ops {

extern const ir::Op kGather, kGatherElements, kGatherNd;

ir::Value gather(ir::Builder& builder, const ir::Value& x, const ir::Value& indices, int64_t axis);
ir::Value gatherElements(ir::Builder& builder, const ir::Value& x, const ir::Value& indices, int64_t axis);
ir::Value gatherNd(ir::Builder& builder, const ir::Value& x, const ir::Value& indices, int64_t batchAxes);

/// An integer element as an i64 for ir::bind, with `size` added if it is negative.
ir::Scalar wrapIndex(const ir::Scalar& index, const sym::Expr& size);

}  // namespace kiln::ops
