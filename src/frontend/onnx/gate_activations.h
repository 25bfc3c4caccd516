#pragma once

#include "frontend/onnx/context.h"
#include "ops/layers/recurrent.h"

namespace kiln::frontend::onnx {

/// The functions that the attribute "activations" of a recurrent operator names, each with its share of
/// "activation_alpha" and "activation_beta". There are as many for each direction as in `defaults`.
std::vector<ops::Activation> gateActivations(const Context& context,
                                             const std::vector<std::string_view>& defaults,
                                             int64_t directions);

}  // namespace kiln::frontend::onnx
