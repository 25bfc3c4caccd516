#pragma once

#include "ir/builder.h"
#include "ops/windows/window.h"

// Convolutions of data [batch, channels, spatial...] of any spatial rank. `bias` has one element per output
// channel, or is null. Pads may be negative.

namespace kiln::ops {

/// `weights` is [outputs, channels / groups, taps...].
extern const ir::Op kConv;
ir::Value conv(ir::Builder& builder, const ir::Value& x, const ir::Value& weights, const ir::Value& bias,
               const Window& window, int64_t groups = 1);

/// The same of 8-bit integers, signed or not, summed in i32.
extern const ir::Op kIntegerConv;
ir::Value integerConv(ir::Builder& builder, const ir::Value& x, const ir::Value& weights,
                      const Window& window, int64_t groups = 1);

/// `weights` is [channels, outputs / groups, taps...]. The pads are removed from the full result, whose size
/// is (size - 1) * stride + span, so ONNX's output_padding is subtracted from `padsAfter`.
extern const ir::Op kConvTranspose;
ir::Value convTranspose(ir::Builder& builder, const ir::Value& x, const ir::Value& weights,
                        const ir::Value& bias, const Window& window, int64_t groups = 1);

}  // namespace kiln::ops
