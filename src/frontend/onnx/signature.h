#pragma once

#include "frontend/onnx/model.h"
#include "frontend/onnx_import.h"

namespace kiln::frontend::onnx {

/// The inputs of the main graph, with the shapes of `options` in place of their own. Dimensions of one name
/// share a symbol, and one that has no name, or one like "None", gets its own.
ir::Values makeInputs(const Graph& graph, const ImportOptions& options);

struct BatchRequest {
  /// The options with a name for the batch size, wherever it is given.
  ImportOptions symbolic;
  /// One place where it is: which of the inputs, and which axis.
  size_t input = 0;
  size_t axis = 0;
  /// The number that was asked for, unless that was a name.
  std::optional<int64_t> size;
};

/// What `options` ask for, if they change an input's size of 1 at this axis. They must suit the graph.
std::optional<BatchRequest> findBatchRequest(const Graph& graph, const ImportOptions& options, size_t axis);

/// A line to add to an error, if `options` change a size that the model declares. Otherwise it is empty.
std::string changedShapeHint(const Graph& graph, const ImportOptions& options);

}  // namespace kiln::frontend::onnx
