#include "passes/gradients/differentiator.h"

#include <algorithm>
#include <ranges>

#include "ir/structure.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/gradients.h"
#include "ops/movement/movement.h"
#include "passes/common/rewriter.h"

namespace kiln::passes::reverse_mode {
namespace {

using namespace ir;

Active findActive(const Block& block, const Values& sources) {
  Active active;
  const auto addFloats = [&](const Values& values) {
    for (const Value& value : values) {
      if (isFloat(value->type.dtype)) active.insert(value);
    }
  };
  addFloats(sources);
  for (const Node& node : block.nodes) {
    if (!activeUses(node, active).empty()) addFloats(node.outputs);
  }
  return active;
}

/// The gradients gathered so far.
class Sums {
 public:
  Sums(Builder& builder, const Active& active) : builder_(builder), active_(active) {}

  void add(const Values& values, const Values& gradients) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (!gradients[i] || !active_.contains(values[i])) continue;
      const Value term = withShape(builder_, gradients[i], values[i]->type.shape);
      Value& sum = sums_[values[i]];
      sum = sum ? ops::add(builder_, sum, term) : term;
    }
  }

  Values of(const Values& values) {
    Values gradients;
    for (const Value& value : values) gradients.push_back(sums_[value]);
    return gradients;
  }

 private:
  Builder& builder_;
  const Active& active_;
  std::unordered_map<Value, Value> sums_;
};

Contributions throughRule(Builder& builder, const Node& node, const Value& seed, const Active& active) {
  Contributions result{node.inputs, Values(node.inputs.size())};
  try {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (active.contains(node.inputs[i])) result.gradients[i] = ops::gradientOf(builder, node, i, seed);
    }
  } catch (const ModelError& error) {
    refuse(node, error.what());
  }
  return result;
}

}  // namespace

Values Differentiator::backpropagate(Builder& builder, const Block& block, const Values& seeds,
                                     const Values& sources) {
  for (const Node& node : block.nodes) builder.append(node);
  const Active active = findActive(block, sources);
  Sums sums(builder, active);
  sums.add(block.results, seeds);
  for (const Node& node : std::views::reverse(block.nodes)) {
    const Values gradients = sums.of(node.outputs);
    if (std::ranges::count(gradients, nullptr) == std::ssize(gradients)) continue;
    builder.setOrigin(node.origin);
    const Contributions contributions = throughNode(builder, node, gradients, active);
    sums.add(contributions.sources, contributions.gradients);
  }
  return sums.of(sources);
}

Contributions Differentiator::throughNode(Builder& builder, const Node& node, const Values& seeds,
                                          const Active& active) {
  if (node.is(kIf)) return throughIf(*this, builder, node, seeds, active);
  if (node.is(kLoop)) return throughLoop(*this, builder, node, seeds, active);
  if (node.is(kCall)) return throughCall(builder, node, seeds, active);
  if (ops::hasGradient(*node.op)) return throughRule(builder, node, seeds.front(), active);

  return throughExpansion(builder, node, seeds, active);
}

Contributions Differentiator::throughExpansion(Builder& builder, const Node& node, const Values& seeds,
                                               const Active& active) {
  Builder steps(&builder);
  Values results;
  try {
    results = node.op->expand != nullptr ? expand(steps, node) : ops::spellOutFormula(steps, node);
  } catch (const ModelError& error) {
    refuse(node, error.what());
  }
  const Values sources = activeUses(node, active);
  return {sources, backpropagate(builder, steps.finish({}, results), seeds, sources)};
}

Values activeUses(const Node& node, const Active& active) {
  Values uses;
  Active seen;
  forEachUse(node, [&](const Value& value) {
    if (active.contains(value) && seen.insert(value).second) uses.push_back(value);
  });
  return uses;
}

Value orZeros(Builder& builder, const Value& gradient, const Type& type) {
  return gradient ? gradient : ops::filled(builder, type, 0);
}

Value withShape(Builder& builder, const Value& value, const Shape& shape) {
  return value->type.shape == shape ? value : ops::reshape(builder, value, shape);
}

void refuse(const Node& node, std::string_view reason) {
  const std::string place = node.origin.empty() ? "" : " of node " + quote(node.origin);
  throw ModelError("cannot differentiate the operator {}{}: {}", quote(node.op->name), place, reason);
}

}  // namespace kiln::passes::reverse_mode
