#include <algorithm>

#include "ops/gradients/gradients.h"
#include "ops/gradients/mark.h"
#include "ops/movement/movement.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/rewriter.h"
#include "passes/functions/function_passes.h"
#include "passes/gradients/differentiator.h"
#include "passes/gradients/gradient_passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

bool isFloatValue(const Value& value) { return isFloat(value->type.dtype); }

/// Ones like each float result. They come last, since only then are the sizes of all results known.
Values appendOnes(Block& block) {
  Builder builder;
  Values ones;
  for (const Value& result : block.results) {
    ones.push_back(isFloatValue(result) ? ops::filled(builder, result->type, 1) : nullptr);
  }
  Block added = builder.finish({}, {});
  std::ranges::move(added.nodes, std::back_inserter(block.nodes));
  return ones;
}

/// "grad_x", and then "grad2_x" for the gradient of a module that has that already.
std::string gradientName(const std::string& input, const std::set<std::string>& taken) {
  std::string name = "grad_" + input;
  for (int order = 2; taken.contains(name); ++order) name = fmt::format("grad{}_{}", order, input);
  return name;
}

}  // namespace

Module firstOrderGradient(const Module& module) {
  Module result = resolveFunctions(module);
  Block forward = std::move(result.main);
  const Values seeds = appendOnes(forward);
  Values sources;
  std::ranges::copy_if(forward.parameters, std::back_inserter(sources), isFloatValue);

  Builder builder;
  reverse_mode::Differentiator differentiator(result);
  const Values gradients = differentiator.backpropagate(builder, forward, seeds, sources);
  differentiator.finishFunctions();

  Values outputs = forward.results;
  std::set<std::string> taken(result.outputNames.begin(), result.outputNames.end());
  for (const Value& input : forward.parameters) taken.insert(input->name);
  for (size_t i = 0; i < sources.size(); ++i) {
    outputs.push_back(reverse_mode::orZeros(builder, gradients[i], sources[i]->type));
    result.outputNames.push_back(*taken.insert(gradientName(sources[i]->name, taken)).first);
  }
  result.main = builder.finish(forward.parameters, std::move(outputs));
  return removeUnusedFunctions(eliminateCommonSubexpressions(result));
}

Module dropGradientMarks(const Module& module) {
  bool hasMarks = false;
  forEachNode(module, [&](const Node& node) { hasMarks = hasMarks || node.is(ops::kWithGradient); });
  if (!hasMarks) return module;
  return rewrite(module, [](Builder& builder, const Node& node) {
    if (!node.is(ops::kWithGradient)) return Values();
    const Value& x = node.inputs[0];
    const Shape& shape = node.outputs[0]->type.shape;
    return Values{x->type.shape == shape ? x : ops::broadcastTo(builder, x, shape)};
  });
}

}  // namespace kiln::passes
