#pragma once

#include "ir/builder.h"

namespace kiln::ops {

extern const ir::Op kConcat, kIota, kSizes;

ir::Value concat(ir::Builder& builder, ir::Values inputs, int64_t axis);
ir::Value iota(ir::Builder& builder, const sym::Expr& size);
ir::Value sizes(ir::Builder& builder, sym::Exprs values, ir::Integers shape);

}  // namespace kiln::ops
