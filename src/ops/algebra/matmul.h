#pragma once

#include "ir/builder.h"

namespace kiln::ops {

extern const ir::Op kMatMul, kWideningMatMul, kMixedMatMul, kIntegerMatMul;

ir::Value matmul(ir::Builder& builder, const ir::Value& a, const ir::Value& b);

}  // namespace kiln::ops
