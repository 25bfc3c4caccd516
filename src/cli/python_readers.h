#pragma once

#include "frontend/onnx_import.h"

namespace kiln::cli {

/// What the command can do only when it runs inside Python. In the executable all are null.
struct PythonReaders {
  /// PyTorch's files hold pickles.
  ir::Module (*readPyTorch)(const std::string& path, const frontend::ImportOptions& options) = nullptr;
  /// Makes the converter that keeps an ONNX model's unknown operators.
  frontend::UnknownConverter (*keepUnknown)(const std::string& path, bool shapesChanged) = nullptr;
  /// Writes the quantised model, and gives a JSON object with its "report" and that report's "text".
  std::string (*quantize)(const ir::Module& module, const std::vector<std::string>& samples,
                          std::optional<double> tolerance, const std::string& output) = nullptr;
};

inline PythonReaders pythonReaders;

}  // namespace kiln::cli
