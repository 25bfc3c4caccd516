#pragma once

#include "ir/builder.h"

namespace kiln::ops {

/// NumPy's matmul: leading axes broadcast, and a vector's missing axis is missing from the result.
extern const ir::Op kMatMul;
ir::Value matmul(ir::Builder& builder, const ir::Value& a, const ir::Value& b);

/// The same, but the sums of 16-bit floats stay float32.
extern const ir::Op kWideningMatMul;

/// The same in float32, of any mixture of that and 16-bit floats.
extern const ir::Op kMixedMatMul;

/// The same of 8-bit integers, signed or not, summed in i32.
extern const ir::Op kIntegerMatMul;

}  // namespace kiln::ops
