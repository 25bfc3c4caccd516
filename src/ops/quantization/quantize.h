#pragma once

#include "ir/builder.h"

// Linear quantisation. The inputs are the data, the scale and the zero point, and they broadcast.

namespace kiln::ops {

/// round(x / scale) + zero, with ties to even, saturated to the zero point's integer dtype.
extern const ir::Op kQuantize;
/// (x - zero) * scale, in float32 or the scale's dtype if that is wider.
extern const ir::Op kDequantize;

/// Whether the node dequantises constant 8-bit weights. Folding it would hide them from integer products.
bool dequantizesWeights(const ir::Node& node);

}  // namespace kiln::ops
