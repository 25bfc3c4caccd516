#include "ops/movement/movement.h"

#include <algorithm>

#include "ops/common/constants.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/pad.h"
#include "ops/windows/pool.h"
#include "passes/integer/steps.h"
#include "sym/bounds.h"

namespace kiln::passes::integer {
namespace {

using namespace ir;

/// The node's operator on other data.
Value applyTo(Builder& builder, const Node& node, const Value& data) {
  Values inputs = node.inputs;
  inputs[0] = data;
  return builder.add(*node.op, inputs, node.attributes);
}

/// Scales for each channel are transposed too, as those of a linear layer's weights are.
Value transposeAll(Builder& builder, const Node& node, Dequantized x) {
  for (Value* parameter : {&x.scale, &x.zero}) {
    Shape shape = (*parameter)->type.shape;
    if (shape.empty()) continue;
    shape.insert(shape.begin(), x.data->type.rank() - std::ssize(shape), 1);
    const Value whole = folded(builder, ops::reshape(builder, *parameter, shape));
    *parameter = folded(builder, applyTo(builder, node, whole));
  }
  return x.apply(builder, applyTo(builder, node, x.data));
}

/// A window that lies wholly in the padding has a maximum of minus infinity, which no byte stands for.
bool alwaysMeetsData(const Node& pool) {
  const Type& x = pool.inputs[0]->type;
  const ops::Window window = ops::Window::of(pool.attributes, x);
  const auto& kernel = pool.attributes.get<Integers>("kernel");
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const sym::Expr padding = sym::max(window.padsBefore[axis], window.padsAfter[axis]);
    const int64_t limit = window.dilations[axis] == 1 ? kernel[axis] : 1;
    if (!sym::provesLess(padding, limit)) return false;
  }
  return true;
}

Value concatenate(Builder& builder, const Node& node, const Dequantized& first) {
  Values parts;
  for (const Value& input : node.inputs) {
    const auto part = asDequantized(builder, input);
    if (!part || !areAlike(first, *part)) return nullptr;
    parts.push_back(part->data);
  }
  return first.apply(builder, builder.add(ops::kConcat, parts, node.attributes));
}

}  // namespace

Value moveIntegers(Builder& builder, const Node& node) {
  const auto x = asDequantized(builder, node.inputs[0]);
  if (!x) return nullptr;
  if (!x->isPerTensor()) return node.is(ops::kTranspose) ? transposeAll(builder, node, *x) : nullptr;
  if (node.is(Trait::Picks)) return x->apply(builder, applyTo(builder, node, x->data));
  if (!x->ordinaryScale()) return nullptr;
  if (node.is(ops::kConcat)) return concatenate(builder, node, *x);
  if (node.is(ops::kRelu)) return x->apply(builder, ops::maximum(builder, x->data, x->zero));
  if (node.is(ops::kMaxPool) && alwaysMeetsData(node))
    return x->apply(builder, applyTo(builder, node, x->data));
  if (node.is(ops::kPad) && ops::soleElement(node.inputs[1]) == 0.0) {
    return x->apply(builder, builder.add(ops::kPad, {x->data, x->zero}, node.attributes));
  }
  return nullptr;
}

}  // namespace kiln::passes::integer
