#pragma once

#include "driver/backend.h"
#include "frontend/onnx_import.h"

namespace kiln::cli {

/// All that the command can do only when it runs inside Python. The native executable has none.
class PythonHost : public driver::PythonHost {
 public:
  /// PyTorch's files hold pickles.
  virtual ir::Module readPyTorch(const std::string& path, const frontend::ImportOptions& options) const = 0;
  /// The converter that keeps an ONNX model's unknown operators.
  virtual frontend::UnknownConverter keepUnknown(const std::string& path, bool shapesChanged) const = 0;
  /// Writes the quantised model, and gives a JSON object with its "report" and that report's "text".
  virtual std::string quantize(const ir::Module& module, const std::vector<std::string>& samples,
                               std::optional<double> tolerance, const std::string& output) const = 0;
};

}  // namespace kiln::cli
