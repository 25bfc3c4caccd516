#pragma once

#include <unordered_set>

#include "frontend/onnx/model.h"

namespace kiln::frontend::onnx {

/// The names in `graph` that a matrix product or a convolution may depend on. A call or a loop counts as
/// one. Those are fast only if the importer keeps their sizes as plain formulas.
std::unordered_set<std::string_view> namesFeedingProducts(const Model& model, const Graph& graph);

/// Whether `junction` is a node of the main graph that the inputs `sources` reach through no product, and
/// whatever depends on it sees them only through it. To all of that, its result is as good as an input.
bool isSoleJunction(const Model& model, const Node& junction, const std::set<std::string>& sources);

}  // namespace kiln::frontend::onnx
