#pragma once

#include "ir/builder.h"
#include "ops/windows/window.h"

// Products of 8-bit integers that have zero points. Each becomes a product of unsigned by signed bytes, which
// is what processors have instructions for, and terms that correct it. The i32 result is exact unless it
// wraps.

namespace kiln::ops {

/// Stands for data - zero. The zero point has the data's dtype, and broadcasts to it.
struct Quantized {
  ir::Value data;
  ir::Value zero;
};

/// Bytes moved into the range of `dtype`, by adding or subtracting 128 unless that is their dtype already.
ir::Value shiftedTo(ir::Builder& builder, const ir::Value& bytes, DType dtype);

/// `x` has one zero point, which its padding holds too. The weights have one, or one for each output channel.
ir::Value centeredConv(ir::Builder& builder, const Quantized& x, const Quantized& weights,
                       const Window& window, int64_t groups);

/// The zero points must not change along the axis that is summed over.
ir::Value centeredMatMul(ir::Builder& builder, const Quantized& a, const Quantized& b);

}  // namespace kiln::ops
