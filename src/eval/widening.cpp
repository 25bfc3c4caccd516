#include "eval/widening.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "ir/builder.h"
#include "ir/structure.h"
#include "ops/algebra/matmul.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/scatter.h"

namespace kiln::eval {
namespace {

using ir::Block;
using ir::Node;
using ir::Value;
using ValueSet = std::unordered_set<Value>;

bool isHalf(const Value& value) {
  return !value->type.function && ops::workingType(value->type.dtype) != value->type.dtype;
}

bool isReduction(const Node& node) {
  return node.is(ir::Trait::Reduction) && node.outputs[0]->type.dtype != DType::Bool;
}

bool needsRoundedInputs(const Node& node) {
  return isStructural(*node.op) || node.is(ir::Trait::NeedsRounding);
}

/// What a node does with floats.
enum class Work : uint8_t { Moves, Maps, Combines };

Work workOf(const Node& node) {
  if (node.op->compute == nullptr) return Work::Combines;
  Work work = Work::Moves;
  visit(computeOf(node).body, [&](const ir::Scalar& scalar) {
    using Kind = ir::ScalarNode::Kind;
    const bool applies = scalar->kind == Kind::Apply && scalar->op != ir::Arithmetic::Select;
    if ((applies || scalar->kind == Kind::Cast) && isFloat(scalar.dtype())) work = std::max(work, Work::Maps);
    if (scalar->kind == Kind::Reduce) work = Work::Combines;
  });
  return work;
}

/// The nodes that make a reduction's terms, the reductions, and those that compute with what these give.
std::unordered_set<const Node*> nodesAroundReductions(const Block& block) {
  std::unordered_map<Value, int64_t> uses;
  for (const Node& node : block.nodes) {
    if (!node.is(ir::kKill)) forEachUse(node, [&](const Value& value) { ++uses[value]; });
  }
  for (const Value& result : block.results) ++uses[result];
  const auto maps = [](const Node& node) { return !needsRoundedInputs(node) && workOf(node) == Work::Maps; };

  std::unordered_set<const Node*> found;
  ValueSet terms;
  for (const Node& node : std::views::reverse(block.nodes)) {
    const bool makesTerms = node.outputs.size() == 1 && terms.contains(node.outputs[0]) && maps(node);
    if (makesTerms || isReduction(node)) found.insert(&node);
    const bool passesTerms = isReduction(node) || (makesTerms && node.is(ops::kCast));
    if (passesTerms && uses[node.inputs[0]] == 1) terms.insert(node.inputs[0]);
  }
  ValueSet statistics;
  for (const Node& node : block.nodes) {
    const auto isStatistic = [&](const Value& value) { return statistics.contains(value); };
    const auto isSmall = [&](const Value& value) { return isStatistic(value) || value->constant; };
    if (!isReduction(node) && !(std::ranges::any_of(node.inputs, isStatistic) && maps(node))) continue;
    found.insert(&node);
    if (isReduction(node) || std::ranges::all_of(node.inputs, isSmall)) statistics.insert(node.outputs[0]);
  }
  return found;
}

class Widener {
 public:
  explicit Widener(bool onlyStatistics) : onlyStatistics_(onlyStatistics) {}

  Block widen(const Block& block) {
    const auto chosen = onlyStatistics_ ? nodesAroundReductions(block) : std::unordered_set<const Node*>();
    Scope scope{.block = {block.parameters, {}, block.results},
                .results = {block.results.begin(), block.results.end()}};
    for (const Node& node : block.nodes) {
      // Kills no longer hold: the readers of a rounded value may now read what it was rounded from.
      if (node.is(ir::kKill)) continue;
      if ((!onlyStatistics_ || chosen.contains(&node)) && gainsFromWidening(node, scope)) {
        addWidened(node, scope);
      } else {
        addUnchanged(node, scope);
      }
    }
    readRounded_.insert(block.results.begin(), block.results.end());
    std::erase_if(scope.block.nodes, [&](const Node& node) {
      return node.is(ops::kCast) && wide_.contains(node.outputs[0]) &&
             !readRounded_.contains(node.outputs[0]);
    });
    return std::move(scope.block);
  }

 private:
  struct Scope {
    Block block;
    ValueSet results;
    /// Values that have 16 bits anyway, as float32.
    std::unordered_map<Value, Value> casts;
  };

  bool gainsFromWidening(const Node& node, const Scope& scope) const {
    if (needsRoundedInputs(node)) return false;
    if (ops::isOptionalRounding(node)) return true;
    if (std::ranges::none_of(node.inputs, isHalf)) return false;
    const bool hasWideInput =
        std::ranges::any_of(node.inputs, [&](const Value& x) { return wide_.contains(x); });
    if (node.is(ops::kCast)) return hasWideInput;
    const bool moves =
        node.is(ops::kScatterElements) || node.is(ops::kScatterNd) || workOf(node) == Work::Moves;
    // What is put into a result, such as a cache of keys, is rounded in any case.
    const bool fillsResult = isHalf(node.outputs[0]) && scope.results.contains(node.outputs[0]);
    return !moves || (hasWideInput && !fillsResult);
  }

  void addUnchanged(const Node& old, Scope& scope) {
    Node node{old.op, old.inputs, old.attributes, old.outputs, old.origin, {}, old.defines};
    readRounded_.insert(node.inputs.begin(), node.inputs.end());
    const bool isHandedOver = old.attributes.contains("backend");
    if (isHandedOver) forEachUse(old, [&](const Value& value) { readRounded_.insert(value); });
    for (const Block& inner : old.blocks) node.blocks.push_back(isHandedOver ? inner : widen(inner));
    scope.block.nodes.push_back(std::move(node));
  }

  void addWidened(const Node& old, Scope& scope) {
    if (ops::isOptionalRounding(old)) {
      wide_[old.outputs[0]] = old.inputs[0];
      addCast(old.inputs[0], old.outputs[0], old, scope);
      return;
    }
    Node node = old;
    // A product reads 16-bit weights as they are stored, which halves its traffic.
    const bool multiplies = old.is(ops::kMatMul) || old.is(ops::kWideningMatMul) || old.is(ops::kMixedMatMul);
    if (multiplies) node.op = &ops::kMixedMatMul;
    for (Value& input : node.inputs) {
      if (wide_.contains(input)) {
        input = wide_.at(input);
      } else if (isHalf(input) && !multiplies) {
        input = castOf(input, old, scope);
      }
    }
    const ir::Values typed = ir::Builder().addMany(*node.op, node.inputs, node.attributes);
    for (size_t i = 0; i < typed.size(); ++i) {
      if (typed[i]->type.dtype == old.outputs[i]->type.dtype) continue;
      node.outputs[i] = wide_[old.outputs[i]] = ir::makeValue({DType::F32, old.outputs[i]->type.shape});
    }
    scope.block.nodes.push_back(std::move(node));
    for (const Value& output : old.outputs) {
      if (wide_.contains(output)) addCast(wide_.at(output), output, old, scope);
    }
  }

  static const Value& castOf(const Value& half, const Node& user, Scope& scope) {
    Value& cast = scope.casts[half];
    if (!cast) {
      cast = ir::makeValue({DType::F32, half->type.shape});
      addCast(half, cast, user, scope);
    }
    return cast;
  }

  static void addCast(const Value& from, const Value& to, const Node& cause, Scope& scope) {
    scope.block.nodes.push_back({&ops::kCast, {from}, {{"to", to->type.dtype}}, {to}, cause.origin});
  }

  bool onlyStatistics_;
  /// For a 16-bit value, what it was before it was rounded.
  std::unordered_map<Value, Value> wide_;
  ValueSet readRounded_;
};

ir::Module widenAll(const ir::Module& module, bool onlyStatistics) {
  bool hasHalves = false;
  forEachNode(module,
              [&](const Node& node) { hasHalves = hasHalves || std::ranges::any_of(node.outputs, isHalf); });
  ir::Module result = module;
  if (!hasHalves) return result;
  result.main = Widener(onlyStatistics).widen(module.main);
  for (auto& [name, function] : result.functions) {
    if (!function.attributes.contains("backend"))
      function.body = Widener(onlyStatistics).widen(function.body);
  }
  return result;
}

}  // namespace

ir::Module widenIntermediates(const ir::Module& module) { return widenAll(module, /*onlyStatistics=*/false); }
ir::Module widenStatistics(const ir::Module& module) { return widenAll(module, /*onlyStatistics=*/true); }

}  // namespace kiln::eval
