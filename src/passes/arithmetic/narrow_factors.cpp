#include "passes/arithmetic/narrow_factors.h"

#include <algorithm>
#include <ranges>

#include "ops/algebra/matmul.h"
#include "ops/elementwise/elementwise.h"
#include "passes/common/rewriter.h"
#include "support/element.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr size_t kMostViews = 8;

/// A factor as a source and the views that follow it, last first.
struct Widened {
  Value source;
  std::vector<const Node*> views;
};

Widened trace(const Builder& builder, const Value& factor) {
  Widened widened{factor};
  const Node* node = builder.producer(factor);
  while (node != nullptr && node->is(Trait::View) && widened.views.size() < kMostViews) {
    widened.views.push_back(node);
    widened.source = node->inputs[0];
    node = builder.producer(widened.source);
  }
  if (node != nullptr && node->is(ops::kCast)) widened.source = node->inputs[0];
  return widened;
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

Value replay(Builder& builder, const Widened& widened) {
  Value value = widened.source;
  for (const Node* view : std::views::reverse(widened.views))
    value = builder.add(*view->op, {value}, view->attributes);
  return value;
}

}  // namespace

Module narrowFactors(const Module& module) {
  return rewrite(module, [](Builder& builder, Node& node) -> Values {
    if (!node.is(ops::kMatMul) || node.outputs[0]->type.dtype != DType::F32) return {};
    Widened left = trace(builder, node.inputs[0]);
    Widened right = trace(builder, node.inputs[1]);
    const DType narrow = left.source->type.dtype;
    if (narrow != DType::F16 && narrow != DType::BF16) return {};
    undoFolding(right.source, narrow);
    if (right.source->type.dtype != narrow) return {};
    return {builder.add(ops::kWideningMatMul, {replay(builder, left), replay(builder, right)})};
  });
}

}  // namespace kiln::passes
