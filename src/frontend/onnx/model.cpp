#include "frontend/onnx/model.h"

#include <fmt/core.h>

namespace kiln::frontend::onnx {

std::string Node::label() const {
  if (!name.empty()) return std::string(name);
  return fmt::format("{}:{}", type, outputs.empty() ? "" : outputs.front());
}

const Function* Model::functionOf(const Node& node) const {
  for (const Function& function : functions) {
    if (function.name == node.type && function.domain == node.domain && function.overload == node.overload) {
      return &function;
    }
  }
  return nullptr;
}

}  // namespace kiln::frontend::onnx
