#pragma once

#include "schedule/emitter.h"

namespace kiln::schedule::cpu {

/// Has `point` know each `quantize` in the epilogue of an integer product, whose sum it must know already.
/// Behind a short depth the epilogue takes longer than the products, so it gets the fewest instructions:
///
///   sum * scale + bias                    one multiply-add
///   quantize(x)                           a maximum, a conversion, and a store that saturates
///   dequantize(quantize(x))               the rounded and clipped x, which never becomes a byte
void requantizeQuickly(KernelWriter& writer, Emitter& point, const ir::Scalar& epilogue);

}  // namespace kiln::schedule::cpu
