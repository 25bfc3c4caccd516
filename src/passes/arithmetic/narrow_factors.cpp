#include "passes/arithmetic/narrow_factors.h"

#include <algorithm>

#include "ops/algebra/matmul.h"
#include "ops/elementwise/elementwise.h"
#include "passes/common/rewriter.h"
#include "passes/common/views.h"
#include "support/element.h"

namespace kiln::passes {
namespace {

using namespace ir;

ViewChain withoutCast(const Builder& builder, const Value& factor) {
  ViewChain chain(builder, factor);
  const Node* node = builder.producer(chain.source);
  if (node != nullptr && node->is(ops::kCast)) chain.source = node->inputs[0];
  return chain;
}

/// Importers fold the widening of a small constant at once.
void undoFolding(Value& source, DType narrow) {
  if (!source->constant || source->type.dtype != DType::F32 ||
      source->constant->byteCount() > kSmallConstantBytes)
    return;
  const std::vector<double> elements = source->constant->toFloats();
  if (std::ranges::all_of(elements, [&](double element) { return roundTo(narrow, element) == element; }))
    source = makeConstant(Tensor::fromFloats(narrow, source->constant->shape(), elements));
}

}  // namespace

Module narrowFactors(const Module& module) {
  return rewrite(module, [](Builder& builder, Node& node) -> Values {
    if (!node.is(ops::kMatMul) || node.outputs[0]->type.dtype != DType::F32) return {};
    const ViewChain left = withoutCast(builder, node.inputs[0]);
    ViewChain right = withoutCast(builder, node.inputs[1]);
    const DType narrow = left.source->type.dtype;
    if (narrow != DType::F16 && narrow != DType::BF16) return {};
    undoFolding(right.source, narrow);
    if (right.source->type.dtype != narrow) return {};
    return {builder.add(ops::kWideningMatMul, {left.replay(builder), right.replay(builder)})};
  });
}

}  // namespace kiln::passes
