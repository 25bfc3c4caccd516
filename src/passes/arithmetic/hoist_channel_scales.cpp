#include <algorithm>

#include "ops/algebra/matmul.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/windows/conv.h"
#include "ops/windows/pool.h"
#include "passes/arithmetic/prerequisites.h"
#include "passes/common/constants.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr int kMaxSteps = 8;

/// A multiplication or division of `x` by a constant.
struct Scaling {
  const Op* op;
  Value x;
  Value factor;
  bool isPositive;

  Value applyTo(Builder& builder, const Value& value) const { return builder.add(*op, {value, factor}); }
};

std::optional<Scaling> scalingOf(const Node& node) {
  if (!node.is(ops::kMul) && !node.is(ops::kDiv)) return std::nullopt;
  const size_t side = node.is(ops::kMul) && node.inputs[0]->constant ? 1 : 0;
  const Value& x = node.inputs[side];
  const Value& factor = node.inputs[1 - side];
  if (!factor->constant || !isFloat(x->type.dtype) || x->type != node.outputs[0]->type) return std::nullopt;
  if (factor->constant->byteCount() > kSmallConstantBytes) return std::nullopt;
  const Reals numbers = factor->constant->toFloats();
  if (!areFinite(x->type.dtype, numbers) || std::ranges::count(numbers, 0.0) > 0) return std::nullopt;
  return Scaling{node.op, x, factor, std::ranges::all_of(numbers, [](double number) { return number > 0; })};
}

bool isProduct(const Node& node) { return node.is(ops::kConv) || node.is(ops::kMatMul); }

int64_t channelAxisOf(const Node& node) {
  return node.is(ops::kMatMul) ? 0 : node.outputs[0]->type.rank() - 2;
}

class Hoister {
 public:
  explicit Hoister(const Module& module) : uses_(usesIn(module)) {}

  Values operator()(Builder& builder, const Node& node) {
    const std::optional<Scaling> scaling = scalingOf(node);
    if (!scaling || !reachesProducts(builder, *scaling, scaling->x, kMaxSteps)) return {};
    return {scaled(builder, *scaling, scaling->x)};
  }

 private:
  bool reachesProducts(const Builder& builder, const Scaling& scaling, const Value& value, int steps) {
    const Node* node = builder.producer(value);
    if (node == nullptr || steps == 0 || uses_[value].count != 1) return false;
    if (isProduct(*node)) return takesScale(*node, scaling);
    const auto reaches = [&](const Value& input) {
      return reachesProducts(builder, scaling, input, steps - 1);
    };
    if (node->is(ops::kRelu)) return scaling.isPositive && reaches(node->inputs[0]);
    if (node->is(ops::kMaxPool)) {
      return scaling.isPositive && isPerChannel(scaling.factor, channelAxisOf(*node)) &&
             reaches(node->inputs[0]);
    }
    const auto isScalable = [&](const Value& term) {
      if (term->constant) return term->constant->byteCount() <= kSmallConstantBytes;
      return term->type == value->type && reaches(term);
    };
    return (node->is(ops::kAdd) || node->is(ops::kSub)) && std::ranges::all_of(node->inputs, isScalable);
  }

  bool takesScale(const Node& product, const Scaling& scaling) {
    const Value& weights = product.inputs[1];
    return weights->constant && weights->type.rank() >= 2 && mayRewrite(weights, uses_[weights].count) &&
           product.inputs.back()->constant && isPerChannel(scaling.factor, channelAxisOf(product));
  }

  static Value scaled(Builder& builder, const Scaling& scaling, const Value& value) {
    if (value->constant || isProduct(*builder.producer(value))) return scaling.applyTo(builder, value);
    Node node = *builder.producer(value);
    for (Value& input : node.inputs) input = scaled(builder, scaling, input);
    builder.setOrigin(node.origin);
    return builder.add(*node.op, node.inputs, node.attributes);
  }

  std::unordered_map<Value, Uses> uses_;
};

}  // namespace

Module hoistChannelScales(const Module& module) { return rewrite(module, Hoister(module)); }

}  // namespace kiln::passes
