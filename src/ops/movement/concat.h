#pragma once

#include "ir/builder.h"

namespace kiln::ops {

/// Joins one or more inputs along the int64 attribute "axis", which is never negative.
extern const ir::Op kConcat;
ir::Value concat(ir::Builder& builder, ir::Values inputs, int64_t axis);

/// The i64 vector 0, 1, ..., size - 1.
extern const ir::Op kIota;
ir::Value iota(ir::Builder& builder, const sym::Expr& size);

/// An i64 tensor of a fixed shape that holds the values of size expressions, in row-major order.
extern const ir::Op kSizes;
ir::Value sizes(ir::Builder& builder, sym::Exprs values, ir::Integers shape);

}  // namespace kiln::ops
