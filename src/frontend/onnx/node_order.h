#pragma once

#include "frontend/onnx/model.h"

namespace kiln::frontend::onnx {

/// Drops the nodes that no output needs, orders the rest so that each follows what it reads, and fills in
/// `captures`. Nodes that are in order already stay so. Subgraphs must have been through this before.
/// Throws ModelError for a cycle, or a name that is defined twice.
void orderNodes(Graph& graph);

}  // namespace kiln::frontend::onnx
