#include <cmath>
#include <cstring>
#include <unordered_set>

#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/gradients.h"
#include "ops/movement/movement.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/rewriter.h"
#include "passes/common/signed_zeros.h"
#include "passes/gradients/gradient_passes.h"
#include "support/element.h"

namespace kiln::passes {
namespace {

using namespace ir;
using ValueSet = std::unordered_set<Value>;

/// The element of a constant that is all +0 or all 1.
std::optional<double> repeatedElement(const Value& value) {
  if (!value->constant || value->constant->elementCount() == 0) return std::nullopt;
  const double first = readFloat(value->type.dtype, value->constant->data());
  if ((first != 0 && first != 1) || std::signbit(first)) return std::nullopt;
  const Tensor dense = value->constant->contiguous();
  const int64_t step = byteSize(dense.dtype());
  const bool repeats = std::memcmp(dense.data(), dense.data() + step, dense.byteCount() - step) == 0;
  return repeats ? std::optional(first) : std::nullopt;
}

Block withBroadcasts(const Block& block) {
  Builder builder;
  const auto replace = [&](Values values) {
    for (Value& value : values) {
      const auto element = value->type.elementCount() == 1 ? std::nullopt : repeatedElement(value);
      if (element) value = ops::filled(builder, value->type, *element);
    }
    return values;
  };
  for (const Node& old : block.nodes) {
    builder.setOrigin(old.origin);
    Node node{old.op, replace(old.inputs), old.attributes, old.outputs, old.origin, {}, old.defines};
    for (const Block& inner : old.blocks) node.blocks.push_back(withBroadcasts(inner));
    builder.append(std::move(node));
  }
  Values results = replace(block.results);
  return builder.finish(block.parameters, std::move(results));
}

std::optional<double> fillOf(const Builder& builder, const Value& value) {
  const Node* node = builder.producer(value);
  const Value& source = node != nullptr && node->is(ops::kBroadcastTo) ? node->inputs[0] : value;
  return repeatedElement(source);
}

Value simplify(Builder& builder, const Node& node, const ValueSet& signedValues) {
  const Type& type = node.outputs[0]->type;
  const bool keepsFill = node.is(Trait::View) || node.is(ops::kCast);
  // One that has indices stays, since they may be out of range.
  const bool keepsZeros =
      node.is(Trait::Linear) && node.inputs.size() == 1 && !signedValues.contains(node.outputs[0]);
  if (keepsFill || keepsZeros) {
    const auto fill = fillOf(builder, node.inputs[0]);
    return fill && (keepsFill || *fill == 0) ? ops::filled(builder, type, *fill) : nullptr;
  }
  if (!node.is(ops::kAdd) && !node.is(ops::kSub) && !node.is(ops::kMul) && !node.is(ops::kDiv))
    return nullptr;
  if (node.is(ops::kAdd) && isFloat(type.dtype) && signedValues.contains(node.outputs[0])) return nullptr;
  const double neutral = node.is(ops::kAdd) || node.is(ops::kSub) ? 0 : 1;
  for (size_t side = node.is(Trait::Commutative) ? 0 : 1; side < 2; ++side) {
    if (fillOf(builder, node.inputs[side]) != neutral) continue;
    const Value& other = node.inputs[1 - side];
    return other->type == type ? other : ops::broadcastTo(builder, other, type.shape);
  }
  return nullptr;
}

}  // namespace

Module lazyGradientInit(const Module& module) {
  const Module symbolic = transformBodies(eliminateDeadCode(module), withBroadcasts);
  const ValueSet signedValues = whereSignOfZeroMatters(symbolic);
  return rewrite(symbolic, [&](Builder& builder, const Node& node) {
    const Value simpler = simplify(builder, node, signedValues);
    return simpler ? Values{simpler} : Values();
  });
}

}  // namespace kiln::passes
