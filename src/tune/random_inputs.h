#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/signature.h"

namespace kiln::tune {

/// Tensors to time or check a model on. Floats are normal, and integers are 0 or 1, which serve as indices,
/// tokens and masks alike. A variable dimension has the size that `shapes` gives it in any input, or else 1.
std::map<std::string, Tensor> randomInputs(const runtime::Signature& signature,
                                           const std::map<std::string, Tensor::Dims>& shapes = {},
                                           uint32_t seed = 0);

}  // namespace kiln::tune
