#include "passes/common/signed_zeros.h"

#include <algorithm>
#include <ranges>

#include "ir/structure.h"
#include "ops/elementwise/elementwise.h"
#include "ops/quantization/quantize.h"

namespace kiln::passes {
namespace {

using namespace ir;
using ValueSet = std::unordered_set<Value>;

bool tellsZerosApart(const Node& node, size_t input) {
  if (node.is(ops::kDiv) || node.is(ops::kQuantize)) return input == 1;
  if (node.is(ops::kPow) || node.is(ops::kIntegerPow) || node.is(ops::kBitcast)) return input == 0;
  // What goes into a block or a function is not followed.
  return isStructural(*node.op) && !node.is(kKill);
}

void markBackwards(const Block& block, bool resultsMatter, ValueSet& marked) {
  if (resultsMatter) marked.insert(block.results.begin(), block.results.end());
  for (const Node& node : std::views::reverse(block.nodes)) {
    for (const Block& inner : node.blocks) markBackwards(inner, true, marked);
    const auto matters = [&](const Value& output) {
      return isFloat(output->type.dtype) && marked.contains(output);
    };
    const bool passesOn =
        !node.is(ops::kExp) && !node.is(ops::kAbs) && std::ranges::any_of(node.outputs, matters);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (passesOn || tellsZerosApart(node, i)) marked.insert(node.inputs[i]);
    }
  }
}

}  // namespace

ValueSet whereSignOfZeroMatters(const Module& module) {
  ValueSet marked;
  markBackwards(module.main, false, marked);
  for (const auto& [name, function] : module.functions) markBackwards(function.body, true, marked);
  return marked;
}

}  // namespace kiln::passes
