#pragma once

#include "ir/builder.h"

// Linear quantisation. The inputs are the data, the scale and the zero point, and they broadcast.

namespace kiln::ops {

extern const ir::Op kQuantize, kDequantize;

/// Whether the node dequantises constant 8-bit weights. Folding it would hide them from integer products.
bool dequantizesWeights(const ir::Node& node);

}  // namespace kiln::ops
