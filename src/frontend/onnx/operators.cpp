#include "frontend/onnx/operators.h"

#include <algorithm>
#include <array>

namespace kiln::frontend::onnx {
namespace {

// clang-format off
constexpr std::array kFamilies{
    activationConverters,
    algebraConverters,
    attentionConverters,
    controlFlowConverters,
    creationConverters,
    elementwiseConverters,
    indexingConverters,
    linearAttentionConverters,
    linearConverters,
    lossConverters,
    movementConverters,
    normalizationConverters,
    packingConverters,
    quantizationConverters,
    recurrentConverters,
    reductionConverters,
    resizeConverters,
    scatterConverters,
    selectionConverters,
    sequenceConverters,
    shapeConverters,
    signalConverters,
    textConverters,
    visionConverters,
    windowConverters,
};
// clang-format on

Converters allConverters() {
  Converters all;
  for (const auto family : kFamilies) {
    Converters converters = family();
    all.merge(converters);
    ensure(converters.empty(), "an operator has two converters");
  }
  return all;
}

struct Uses {
  std::string firstNode;
  int64_t count = 0;
};

/// By the operator's name with its domain.
std::map<std::string, Uses> findUnsupported(const Model& model) {
  std::map<std::string, Uses> unsupported;
  std::vector<const Graph*> graphs{&model.graph};
  std::set<const Function*> called;
  for (size_t i = 0; i < graphs.size(); ++i) {
    for (const Node& node : graphs[i]->nodes) {
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) graphs.push_back(attribute.graph.get());
      }
      if (const Function* function = model.functionOf(node)) {
        if (called.insert(function).second) graphs.push_back(&function->body);
      } else if (findConverter(node) == nullptr) {
        const std::string name =
            fmt::format("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.type);
        ++unsupported.try_emplace(name, Uses{node.label()}).first->second.count;
      }
    }
  }
  return unsupported;
}

void checkOpset(const Opsets& opsets) {
  const auto found = opsets.find("");
  if (found != opsets.end() && (found->second < 1 || found->second > kNewestOpset)) {
    throw ModelError("the model uses opset {}, and the newest that is supported is {}", found->second,
                     kNewestOpset);
  }
}

}  // namespace

const Converter* findConverter(const Node& node) {
  static const Converters kAll = allConverters();
  const auto found = kAll.find(node.type);
  return node.domain.empty() && found != kAll.end() ? &found->second : nullptr;
}

void checkSupport(const Model& model) {
  checkOpset(model.opsets);
  for (const Function& function : model.functions) checkOpset(function.opsets);
  const auto unsupported = findUnsupported(model);
  if (unsupported.empty()) return;
  std::string message =
      unsupported.size() == 1
          ? "the model uses an operator that is not supported:"
          : fmt::format("the model uses {} operators that are not supported:", unsupported.size());
  for (const auto& [name, uses] : unsupported) {
    message += fmt::format("\n  {} in node {}", quote(name), quote(uses.firstNode));
    if (uses.count > 1) message += fmt::format(" and {} more", uses.count - 1);
  }
  throw ModelError(message);
}

}  // namespace kiln::frontend::onnx
