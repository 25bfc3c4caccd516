#pragma once

#include "frontend/onnx/model.h"
#include "frontend/onnx_import.h"

namespace kiln::frontend::onnx {

/// The inputs of the main graph, with the shapes of `options` in place of their own. Dimensions of one name
/// share a symbol, and one that has neither size nor name gets its own.
ir::Values makeInputs(const Graph& graph, const ImportOptions& options);

}  // namespace kiln::frontend::onnx
