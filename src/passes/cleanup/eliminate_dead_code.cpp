#include <algorithm>
#include <unordered_set>

#include "ir/structure.h"
#include "passes/cleanup/cleanup_passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using Mask = std::vector<bool>;

Values select(const Values& values, const Mask& chosen) {
  Values selected;
  for (size_t i = 0; i < values.size(); ++i) {
    if (chosen[i]) selected.push_back(values[i]);
  }
  return selected;
}

/// Those of the node's symbols that are a dimension of one of `outputs`, in the order in which they appear.
sym::Exprs definedIn(const Node& node, const Values& outputs) {
  sym::Exprs symbols;
  for (const Value& output : outputs) {
    for (const sym::Expr& size : output->type.shape) {
      if (std::ranges::count(node.defines, size) > std::ranges::count(symbols, size)) symbols.push_back(size);
    }
  }
  return symbols;
}

/// Walks backwards, so that every use of a value or a symbol is seen before its definition.
class Sweeper {
 public:
  Block sweep(const Block& block, const Values& results) {
    Block kept{block.parameters, {}, results};
    values_.insert(results.begin(), results.end());
    for (size_t i = block.nodes.size(); i-- > 0;) {
      if (isNeeded(block.nodes[i])) kept.nodes.push_back(keep(block.nodes[i]));
    }
    std::ranges::reverse(kept.nodes);
    return kept;
  }

 private:
  bool isNeeded(const Node& node) const {
    return node.is(kRequire) ||
           std::ranges::any_of(node.outputs, [&](const Value& output) { return values_.contains(output); }) ||
           std::ranges::any_of(node.defines,
                               [&](const sym::Expr& symbol) { return symbols_.contains(symbol); });
  }

  Node keep(const Node& node) {
    Node kept{node.op, node.inputs, node.attributes, node.outputs, node.origin, {}, node.defines};
    if (node.is(kClosure)) {
      kept.blocks.push_back(sweep(node.blocks[0], node.blocks[0].results));
    } else if (!node.blocks.empty()) {
      keepLiveResults(node, kept);
    }
    values_.insert(kept.inputs.begin(), kept.inputs.end());
    for (const Value& output : kept.outputs) collectSymbols(output->type, symbols_);
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* exprs = std::get_if<sym::Exprs>(&attribute)) need(*exprs);
    }
    if (node.is(kLoop)) need({sym::extentOf(node.defines[0])});
    return kept;
  }

  /// For an `if`, a loop or a region.
  void keepLiveResults(const Node& node, Node& kept) {
    // What a loop's body needs is known only once it is swept, and may need more of the trip before.
    for (Mask live = liveOutputs(node), swept; kept.blocks.empty() || live != swept;
         live = liveOutputs(node)) {
      swept = live;
      kept.outputs = select(node.outputs, live);
      for (const Value& output : kept.outputs) collectSymbols(output->type, symbols_);
      kept.blocks.clear();
      for (const Block& block : node.blocks) kept.blocks.push_back(sweep(block, select(block.results, live)));
    }
    if (kept.outputs.size() < node.outputs.size()) {
      kept.defines = definedIn(node, kept.outputs);
      if (node.is(kLoop)) kept.defines.insert(kept.defines.begin(), node.defines[0]);
    }
    if (node.is(kIf)) return;
    Values& parameters = kept.blocks[0].parameters;
    Mask used = liveOutputs(node);
    if (node.is(kRegion)) {
      used.clear();
      for (const Value& parameter : parameters) used.push_back(values_.contains(parameter));
    }
    parameters = select(parameters, used);
    kept.inputs = select(node.inputs, used);
  }

  Mask liveOutputs(const Node& node) const {
    const auto isNeededSize = [&](const sym::Expr& size) {
      return symbols_.contains(size) && std::ranges::count(node.defines, size) > 0;
    };
    Mask live;
    for (const Value& output : node.outputs) {
      live.push_back(values_.contains(output) || std::ranges::any_of(output->type.shape, isNeededSize));
    }
    if (!node.is(kLoop)) return live;
    if (node.attributes.get<int64_t>("conditional", 0) != 0) live[0] = true;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (values_.contains(node.blocks[0].parameters[i])) live[i] = true;
    }
    return live;
  }

  void need(const sym::Exprs& exprs) {
    for (const sym::Expr& expr : exprs) sym::collectSymbols(expr, symbols_);
  }

  std::unordered_set<Value> values_;
  std::set<sym::Expr> symbols_;
};

}  // namespace

Module eliminateDeadCode(const Module& module) {
  return transformBodies(module, [](const Block& body) { return Sweeper().sweep(body, body.results); });
}

}  // namespace kiln::passes
