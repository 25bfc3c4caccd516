#include <cmath>

#include "ops/common/constants.h"
#include "ops/movement/pad.h"
#include "ops/windows/conv.h"
#include "ops/windows/pool.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/common/rewriter.h"
#include "support/element.h"
#include "sym/bounds.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// Cropping does not count: the window's own padding would bring back what it removed.
bool padsSpatially(const Node* node) {
  if (node == nullptr || !node->is(ops::kPad) || !ops::soleElement(node->inputs[1])) return false;
  for (const char* side : {"before", "after"}) {
    const auto& amounts = node->attributes.get<sym::Exprs>(side);
    for (size_t axis = 0; axis < amounts.size(); ++axis) {
      if (axis < 2 ? amounts[axis] != 0 : !sym::provesNonNegative(amounts[axis])) return false;
    }
  }
  return true;
}

ops::Window windowOf(const Node& node) { return ops::Window::of(node.attributes, node.inputs[0]->type); }

bool hasNoPadding(const Node& node) {
  const ops::Window window = windowOf(node);
  const sym::Exprs none(window.strides.size());
  return window.padsBefore == none && window.padsAfter == none;
}

bool neverWinsMaximum(const Tensor& sole) {
  if (isFloat(sole.dtype())) return sole.toFloats()[0] == -INFINITY;
  return sole.toIntegers()[0] == lowestInteger(sole.dtype());
}

/// Whether the node can treat its own padding as it treats elements of this value.
bool padsWith(const Node& node, const Value& value) {
  const bool isZero = ops::soleElement(value) == 0.0;
  if (node.is(ops::kConv)) return isZero;
  // Rounding up makes a last window only if it starts before the padding.
  if (node.attributes.get<int64_t>("ceil_mode") != 0) return false;
  if (node.is(ops::kMaxPool)) return neverWinsMaximum(*value->constant);
  if (node.is(ops::kSumPool) || node.attributes.get<int64_t>("count_padding") != 0) return isZero;
  return isZero && hasNoPadding(node);
}

void absorb(const Node& pad, Node& node) {
  ops::Window window = windowOf(node);
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    window.padsBefore[axis] += pad.attributes.get<sym::Exprs>("before")[axis + 2];
    window.padsAfter[axis] += pad.attributes.get<sym::Exprs>("after")[axis + 2];
  }
  for (auto& [name, attribute] : window.toAttributes()) node.attributes[name] = std::move(attribute);
  if (node.is(ops::kAvgPool)) node.attributes["count_padding"] = int64_t{1};
  node.inputs[0] = pad.inputs[0];
}

Values foldPads(Builder& builder, Node& node) {
  if (!node.is(ops::kConv) && !node.is(Trait::Pooling)) {
    return {};
  }
  for (const Node* pad = builder.producer(node.inputs[0]);
       padsSpatially(pad) && padsWith(node, pad->inputs[1]); pad = builder.producer(node.inputs[0])) {
    absorb(*pad, node);
  }
  return {};
}

}  // namespace

Module foldExplicitPadding(const Module& module) { return rewrite(module, foldPads); }

}  // namespace kiln::passes
