#pragma once

#include "ir/module.h"

namespace kiln::passes {

/// Has products with dequantised 4- or 8-bit constants read them packed, and so do lookups in such a
/// matrix, which is then stored once.
///
///   %w = dequantize(unpack(codes), repeat_each(scales), zero)   ->   %y = packed_matmul(%x, words)
///   %y = matmul(%x, transpose(%w))
ir::Module packWeights(const ir::Module& module);

/// The same, but leaves what fakeQuantizationToInteger might multiply in integers.
ir::Module packBlockedWeights(const ir::Module& module);

}  // namespace kiln::passes
