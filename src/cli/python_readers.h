#pragma once

#include "frontend/onnx_import.h"

namespace kiln::cli {

/// What the command can read only when it runs inside Python. In the executable both are null.
struct PythonReaders {
  /// PyTorch's files hold pickles.
  ir::Module (*readPyTorch)(const std::string& path, const frontend::ImportOptions& options) = nullptr;
  /// Makes the converter that keeps an ONNX model's unknown operators.
  frontend::UnknownConverter (*keepUnknown)(const std::string& path, bool shapesChanged) = nullptr;
};

inline PythonReaders pythonReaders;

}  // namespace kiln::cli
