#include <algorithm>
#include <cmath>

#include "ops/elementwise/elementwise.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/constants.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// Null unless each is a normal number: a denormal one has lost digits.
Value reciprocalsOf(const Tensor& divisor) {
  const DType dtype = divisor.dtype();
  Reals values = divisor.toFloats();
  for (double& value : values) value = 1 / value;
  const auto isTiny = [&](double value) { return std::abs(value) < smallestNormal(dtype); };
  if (!areFinite(dtype, values) || std::ranges::any_of(values, isTiny)) return nullptr;
  return makeConstant(Tensor::fromFloats(dtype, divisor.shape(), values));
}

bool dividesByFloats(const Node& node) {
  return node.is(ops::kDiv) && node.inputs[1]->constant && isFloat(node.inputs[1]->type.dtype);
}

}  // namespace

Module divToMul(const Module& module) {
  const Module folded = foldConstants(module);
  // The divisions share one set of reciprocals, so they count as one use.
  auto uses = usesIn(folded);
  forEachNode(folded, [&](const Node& node) {
    if (dividesByFloats(node)) --uses[node.inputs[1]].count;
  });
  std::unordered_map<Value, Value> reciprocals;
  return rewrite(folded, [&](Builder& builder, const Node& node) -> Values {
    if (!dividesByFloats(node)) return {};
    const Value& divisor = node.inputs[1];
    const auto [entry, isNew] = reciprocals.try_emplace(divisor);
    if (isNew && mayRewrite(divisor, uses[divisor].count + 1))
      entry->second = reciprocalsOf(*divisor->constant);
    return entry->second ? Values{ops::mul(builder, node.inputs[0], entry->second)} : Values();
  });
}

}  // namespace kiln::passes
