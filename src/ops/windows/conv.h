#pragma once

#include "ir/builder.h"
#include "ops/windows/window.h"

// Convolutions of data [batch, channels, spatial...] of any spatial rank. `bias` has one element per output
// channel, or is null. Pads may be negative.

namespace kiln::ops {

extern const ir::Op kConv, kIntegerConv, kConvTranspose;

ir::Value conv(ir::Builder& builder, const ir::Value& x, const ir::Value& weights, const ir::Value& bias,
               const Window& window, int64_t groups = 1);
ir::Value integerConv(ir::Builder& builder, const ir::Value& x, const ir::Value& weights,
                      const Window& window, int64_t groups = 1);
ir::Value convTranspose(ir::Builder& builder, const ir::Value& x, const ir::Value& weights,
                        const ir::Value& bias, const Window& window, int64_t groups = 1);

}  // namespace kiln::ops
