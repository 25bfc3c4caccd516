#include <algorithm>

#include "ops/algebra/matmul.h"
#include "ops/elementwise/elementwise.h"
#include "ops/windows/conv.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/arithmetic/prerequisites.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/constants.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// Where the output channels are, counted from the last axis.
struct ChannelAxes {
  int64_t ofResult;
  int64_t ofWeights;
};

std::optional<ChannelAxes> channelAxesOf(const Node& node) {
  if (!node.is(ops::kConv) && !node.is(ops::kConvTranspose) && !node.is(ops::kMatMul)) return std::nullopt;
  const Type& weights = node.inputs[1]->type;
  const int64_t rank = weights.rank();
  if (rank < 2 || !isFloat(weights.dtype)) return std::nullopt;
  if (!std::ranges::all_of(std::span(node.inputs).subspan(1),
                           [](const Value& v) { return v->constant.has_value(); })) {
    return std::nullopt;
  }
  if (node.is(ops::kMatMul)) return ChannelAxes{0, 0};
  if (node.is(ops::kConv)) return ChannelAxes{rank - 2, rank - 1};
  if (node.attributes.get<int64_t>("groups") != 1) return std::nullopt;
  return ChannelAxes{rank - 2, rank - 2};
}

/// product * scale + shift, for each channel.
struct Affine {
  Reals scale;
  Reals shift;

  /// Follows this by adding, subtracting, multiplying or dividing.
  Affine then(const Node& step, const Reals& operand) const {
    Affine next = *this;
    for (size_t c = 0; c < operand.size(); ++c) {
      if (step.is(ops::kAdd) || step.is(ops::kSub)) {
        next.shift[c] += step.is(ops::kAdd) ? operand[c] : -operand[c];
      } else {
        const double factor = step.is(ops::kMul) ? operand[c] : 1 / operand[c];
        next.scale[c] *= factor;
        next.shift[c] *= factor;
      }
    }
    return next;
  }

  bool scales() const { return std::ranges::count(scale, 1.0) != std::ssize(scale); }
  bool shifts() const { return std::ranges::count(shift, 0.0) != std::ssize(shift); }
  bool fits(DType dtype) const { return areFinite(DType::F32, scale) && areFinite(dtype, shift); }
};

/// The other operand of `step`, if it is an affine function of `x` that keeps the type.
Value operandOf(const Node& step, const Value& x) {
  const bool commutes = step.is(ops::kAdd) || step.is(ops::kMul);
  if (!commutes && !step.is(ops::kSub) && !step.is(ops::kDiv)) return nullptr;
  if (step.outputs[0]->type != x->type) return nullptr;
  if (step.inputs[0] == x) return step.inputs[1];
  return commutes ? step.inputs[0] : nullptr;
}

/// A whole series of steps is folded when its product is reached, so that the weights are rewritten once.
class Folder {
 public:
  explicit Folder(const Module& module) : uses_(usesIn(module)) {}

  Values operator()(Builder& builder, const Node& node) {
    if (const auto found = absorbed_.find(node.outputs.at(0)); found != absorbed_.end())
      return {found->second};
    const auto axes = channelAxesOf(node);
    if (!axes) return {};
    const auto [affine, last] = followSteps(node, *axes);
    if (last == node.outputs[0] || (node.is(ops::kMatMul) && !affine.scales())) return {};
    const Value result = rebuild(builder, node, *axes, affine);
    if (!result) return {};
    absorbed_[last] = result;
    return {};
  }

 private:
  /// All that the bias and the steps do, and the last step's output. Steps may work in a wider dtype, as
  /// those of a 16-bit batch normalisation do, if they come back to the product's.
  std::pair<Affine, Value> followSteps(const Node& product, ChannelAxes axes) {
    const Tensor& weights = *product.inputs[1]->constant;
    const size_t channels = weights.shape().rbegin()[axes.ofWeights];
    const bool mayScale = mayRewrite(product.inputs[1], uses_[product.inputs[1]].count);
    const bool hasBias = product.inputs.size() > 2;
    Affine affine{Reals(channels, 1), hasBias ? product.inputs[2]->constant->toFloats() : Reals(channels)};
    const DType dtype = weights.dtype();
    std::pair folded{affine, product.outputs[0]};
    for (Value x = product.outputs[0]; uses_[x].count == 1 && uses_[x].user != nullptr;) {
      const Node& step = *uses_[x].user;
      if (step.is(ops::kCast)) {
        if (step.outputs[0]->type.dtype != (x->type.dtype == dtype ? ops::workingType(dtype) : dtype)) break;
      } else {
        const Value operand = operandOf(step, x);
        const auto numbers = operand ? perChannel(operand, axes.ofResult, channels) : std::nullopt;
        if (!numbers) break;
        affine = affine.then(step, *numbers);
        if (!affine.fits(dtype) || (affine.scales() && !mayScale)) break;
      }
      x = step.outputs[0];
      if (x->type.dtype == dtype) folded = {affine, x};
    }
    return folded;
  }

  /// Null if the scaled weights leave the range of their dtype.
  static Value rebuild(Builder& builder, const Node& product, ChannelAxes axes, const Affine& affine) {
    Value weights = product.inputs[1];
    const DType dtype = weights->type.dtype;
    if (affine.scales()) {
      const int64_t run = sym::product(std::span(weights->type.shape).last(axes.ofWeights)).offset();
      weights = scaledConstant(*weights->constant, dtype, affine.scale, run);
      if (!weights) return nullptr;
    }
    Values inputs{product.inputs[0], weights};
    if (!affine.shifts()) return builder.add(*product.op, inputs, product.attributes);
    const Value bias = channelConstant(dtype, affine.shift, 0);
    if (product.is(ops::kMatMul)) return ops::add(builder, builder.add(ops::kMatMul, inputs), bias);
    inputs.push_back(bias);
    return builder.add(*product.op, inputs, product.attributes);
  }

  std::unordered_map<Value, Uses> uses_;
  std::unordered_map<Value, Value> absorbed_;
};

Module foldStepsAfterProducts(const Module& module) { return rewrite(module, Folder(module)); }

}  // namespace

Module backwardFoldScaleAxis(const Module& module) {
  // A scale that follows its product directly goes first, since that needs no copy of the steps between.
  const Module direct = foldStepsAfterProducts(exposeChannelScales(module));
  return foldStepsAfterProducts(foldConstants(hoistChannelScales(direct)));
}

Module foldScaleAxis(const Module& module) { return forwardFoldScaleAxis(backwardFoldScaleAxis(module)); }

}  // namespace kiln::passes
