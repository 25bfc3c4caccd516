#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/module.h"

namespace kiln::frontend {

struct ImportOptions {
  /// Shapes that replace those of the model's inputs, by input name. Each dimension is a size, or a name
  /// for one that is given at run time.
  std::map<std::string, std::vector<std::variant<int64_t, std::string>>> shapes;
  /// Told about each constant that is rewritten to follow a changed batch size. May be empty.
  std::function<void(const std::string&)> report;
};

/// Reads an ONNX model. Its weights stay views into the mapped file, or into the files of its external data.
/// Throws ModelError for a malformed or unsupported model, and InputError for a wrong path or option.
ir::Module importOnnxFile(const std::string& path, const ImportOptions& options);

/// The same for a model in memory, which `owner` keeps alive. Such a model cannot have external data.
ir::Module importOnnxBytes(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
                           const ImportOptions& options);

}  // namespace kiln::frontend
