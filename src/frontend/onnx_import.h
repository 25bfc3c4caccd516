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

#include "ir/builder.h"
#include "ir/module.h"
#include "support/file_bytes.h"

namespace kiln::frontend {

/// A node whose operator has no converter.
struct UnknownNode {
  std::string_view domain;
  std::string_view type;
  /// The version of its domain.
  int64_t opset = 0;
  /// Each is a serialised AttributeProto, by the name that it has on this node.
  std::map<std::string_view, std::string_view> attributes;
  /// An omitted input is null, and an omitted output has an empty name.
  ir::Values inputs;
  std::vector<std::string_view> outputs;
  /// If so, its names are not those that the model declares types for.
  bool isInFunction = false;
};

/// Adds nodes that stand for an unknown one, and gives a value for each of its outputs.
using UnknownConverter = std::function<ir::Values(ir::Builder&, const UnknownNode&)>;

enum class SourceKind : uint8_t { Text, Onnx, ExternalData };

struct ImportOptions {
  /// Shapes that replace those of the model's inputs, by input name. Each dimension is a size, or a name
  /// for one that is given at run time.
  std::map<std::string, std::vector<std::variant<int64_t, std::string>>> shapes;
  /// Told about each constant that is rewritten to follow a changed batch size. May be empty.
  std::function<void(const std::string&)> report;
  /// Without it, a model with unknown operators is refused.
  UnknownConverter convertUnknown;
  /// Told each file that the model is made of, whether or not any of it is needed. May be empty.
  std::function<void(const std::string& path, SourceKind kind)> noteSource;
};

/// Reads an ONNX model from `file`, which was read from `path`. Its weights are views into that, or into
/// copies of its external data, so the module depends on no file. Throws ModelError for a malformed or
/// unsupported model, and InputError for a wrong path or option.
ir::Module importOnnxFile(const std::string& path, const std::shared_ptr<const FileBytes>& file,
                          const ImportOptions& options);

/// The same for a model in memory, which `owner` keeps alive. Such a model cannot have external data.
ir::Module importOnnxBytes(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
                           const ImportOptions& options);

}  // namespace kiln::frontend
