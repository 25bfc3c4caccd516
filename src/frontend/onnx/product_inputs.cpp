#include "frontend/onnx/product_inputs.h"

#include <algorithm>
#include <array>
#include <ranges>

namespace kiln::frontend::onnx {
namespace {

/// Parts of the names of operators.
constexpr std::array kProductWords{"MatMul", "Gemm", "Conv", "Einsum", "Attention", "RNN", "GRU", "LSTM"};

bool mayMultiply(const Model& model, const Node& node) {
  const auto isInName = [&](const char* word) { return node.type.find(word) != std::string_view::npos; };
  const auto isCostlyGraph = [&](const Attribute& attribute) {
    const auto multiplies = [&](const Node& inner) { return mayMultiply(model, inner); };
    return attribute.graph && (node.type != "If" || std::ranges::any_of(attribute.graph->nodes, multiplies));
  };
  return std::ranges::any_of(kProductWords, isInName) ||
         std::ranges::any_of(node.attributes, isCostlyGraph) || model.functionOf(node) != nullptr;
}

}  // namespace

std::unordered_set<std::string_view> namesFeedingProducts(const Model& model, const Graph& graph) {
  std::unordered_set<std::string_view> names;
  const auto feeds = [&](std::string_view name) { return !name.empty() && names.contains(name); };
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (!mayMultiply(model, node) && std::ranges::none_of(node.outputs, feeds)) continue;
    names.insert(node.inputs.begin(), node.inputs.end());
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) names.insert(attribute.graph->captures.begin(), attribute.graph->captures.end());
    }
  }
  return names;
}

bool isSoleJunction(const Model& model, const Node& junction, const std::set<std::string>& sources) {
  using Names = std::unordered_set<std::string_view>;
  Names beside(sources.begin(), sources.end());
  Names multiplied;
  Names behind;
  for (const Node& node : model.graph.nodes) {
    const std::vector<std::string_view> read = node.namesRead();
    const auto reads = [&](const Names& names) {
      return std::ranges::any_of(read, [&](auto name) { return !name.empty() && names.contains(name); });
    };
    const bool isJunction = &node == &junction;
    if (isJunction ? reads(multiplied) : reads(behind) && reads(beside)) return false;
    if (isJunction || reads(behind)) {
      behind.insert(node.outputs.begin(), node.outputs.end());
    } else if (reads(beside)) {
      if (mayMultiply(model, node) || reads(multiplied))
        multiplied.insert(node.outputs.begin(), node.outputs.end());
      beside.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  return !behind.empty();
}

}  // namespace kiln::frontend::onnx
