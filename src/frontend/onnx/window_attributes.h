#pragma once

#include "frontend/onnx/context.h"
#include "ops/windows/window.h"

namespace kiln::frontend::onnx {

/// The attributes "strides", "dilations" and "pads" for this many spatial axes, with every list filled in.
ops::Window explicitWindow(const Context& context, size_t spatialRank);

/// The same with "auto_pad" applied, for a kernel of `taps` over data of shape [batch, channels, spatial...].
ops::Window windowOf(const Context& context, const ir::Shape& data, const sym::Exprs& taps);

/// The spatial sizes of a convolution's weights. Throws ModelError if they do not have the data's rank.
sym::Exprs tapsOf(const ir::Value& x, const ir::Value& weights);

}  // namespace kiln::frontend::onnx
