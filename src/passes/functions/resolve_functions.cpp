#include <algorithm>

#include "ir/functions.h"
#include "ir/structure.h"
#include "passes/functions/function_passes.h"
#include "passes/functions/specialize_calls.h"
#include "passes/regions/region_passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

bool has(const Module& module, bool (*matches)(const Node&)) {
  bool found = false;
  forEachNode(module, [&](const Node& node) { found = found || matches(node); });
  return found;
}

bool isRegion(const Node& node) { return node.is(kRegion); }

bool makesFunction(const Node& node) {
  return std::ranges::any_of(node.outputs,
                             [](const Value& output) { return output->type.function != nullptr; });
}

Module withoutFunctionValues(const Module& module) {
  try {
    return specializeCalls(liftLambdas(module));
  } catch (const ModelError&) {
    // The branch, loop or recursion that stood in the way may be steered by constants.
    return specializeCalls(liftLambdas(partiallyEvaluate(module)));
  }
}

}  // namespace

Module resolveFunctions(const Module& module) {
  requireTensorPorts(module);
  Module result = removeUnusedFunctions(module);
  if (has(result, isRegion)) result = partitionGraph(result);
  if (has(result, isRegion)) result = dissolveRegions(result, isRegion);
  if (has(result, makesFunction)) result = withoutFunctionValues(result);
  if (result.functions.empty()) return result;
  return removeUnusedFunctions(inlineCalls(removeUnusedFunctions(result)));
}

}  // namespace kiln::passes
