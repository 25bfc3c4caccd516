#include <unordered_set>

#include "eval/evaluate.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// For values of fixed size.
int64_t distinctBytes(const Values& values) {
  int64_t bytes = 0;
  for (const Value& value : std::unordered_set(values.begin(), values.end())) {
    bytes += value->type.elementCount().offset() * byteSize(value->type.dtype);
  }
  return bytes;
}

Values fold(Builder& /*builder*/, const Node& node) {
  if (!eval::isConstant(node)) return {};
  if (distinctBytes(node.outputs) > std::max(kSmallConstantBytes, distinctBytes(node.inputs))) return {};
  try {
    Values constants;
    for (Tensor& tensor : eval::evaluateConstant(node)) constants.push_back(makeConstant(std::move(tensor)));
    return constants;
  } catch (const InputError&) {
    return {};  // The node may be in a branch that is never taken.
  }
}

}  // namespace

Module foldConstants(const Module& module) { return rewrite(module, fold); }

}  // namespace kiln::passes
