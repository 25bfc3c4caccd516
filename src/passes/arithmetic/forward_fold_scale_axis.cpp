#include <algorithm>
#include <unordered_set>

#include "ops/algebra/matmul.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/windows/conv.h"
#include "ops/windows/pool.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/arithmetic/prerequisites.h"
#include "passes/common/constants.h"
#include "passes/common/rewriter.h"
#include "passes/regions/regions.h"

namespace kiln::passes {
namespace {

using namespace ir;

bool takesScale(const Node& node) {
  return (node.is(ops::kConv) || node.is(ops::kConvTranspose) || node.is(ops::kMatMul)) &&
         node.inputs[1]->constant && node.inputs[1]->constant->elementCount() > 0 &&
         isFloat(node.inputs[1]->type.dtype);
}

/// Where the channels of a product's first input are, counted from the last axis.
int64_t inputChannelAxisOf(const Node& product) {
  return product.is(ops::kMatMul) ? 0 : product.inputs[0]->type.rank() - 2;
}

/// Null if the weights do not take that many channels, or leave the range of their dtype.
Value scaledWeights(const Node& product, const Reals& scale) {
  const Tensor& weights = *product.inputs[1]->constant;
  const Tensor::Dims& shape = weights.shape();
  const int64_t channels = std::ssize(scale);
  if (!product.is(ops::kConv)) {
    const size_t axis = product.is(ops::kMatMul) && shape.size() > 1 ? shape.size() - 2 : 0;
    if (shape[axis] != channels) return nullptr;
    return scaledConstant(weights, weights.dtype(), scale, rowMajorStrides(shape)[axis]);
  }
  const int64_t outputsPerGroup = shape[0] / product.attributes.get<int64_t>("groups");
  Reals factors;
  for (int64_t output = 0; output < shape[0]; ++output) {
    const auto group = scale.begin() + output / outputsPerGroup * shape[1];
    factors.insert(factors.end(), group, group + shape[1]);
  }
  return scaledConstant(weights, weights.dtype(), factors, rowMajorStrides(shape)[1]);
}

/// A node on the way from a scaled value to the products.
struct Step {
  const Node* node = nullptr;
  Value input;
  /// What it multiplies each channel by, or else adds to it. Both are empty for a relu or a pool.
  Reals scale;
  Reals shift;
};

std::optional<Step> stepOf(const Node& node, int64_t axis, size_t channels) {
  if (node.is(ops::kRelu) || (node.is(ops::kMaxPool) && axis == node.inputs[0]->type.rank() - 2)) {
    return Step{&node, node.inputs[0]};
  }
  const bool commutes = node.is(ops::kAdd) || node.is(ops::kMul);
  if (!commutes && !node.is(ops::kSub) && !node.is(ops::kDiv)) return std::nullopt;
  const size_t side = commutes && node.inputs[0]->constant ? 1 : 0;
  auto numbers = perChannel(node.inputs[1 - side], axis, channels);
  if (!numbers || node.inputs[side]->type != node.outputs[0]->type) return std::nullopt;
  for (double& number : *numbers) {
    if (!commutes) number = node.is(ops::kSub) ? -number : 1 / number;
  }
  Step step{&node, node.inputs[side]};
  (node.is(ops::kMul) || node.is(ops::kDiv) ? step.scale : step.shift) = std::move(*numbers);
  return step;
}

/// A series of steps with its scale taken out, and its shifts made up for that.
struct Unscaled {
  Value source;
  std::vector<Step> steps;
  Reals scale;
};

/// `steps` are in the order in which they run.
std::optional<Unscaled> takeOutScale(std::span<const Step> steps) {
  Unscaled series{steps.front().input, {}, Reals(steps.front().scale.size(), 1)};
  const DType dtype = series.source->type.dtype;
  for (Step step : steps) {
    for (size_t c = 0; c < step.scale.size(); ++c) series.scale[c] *= step.scale[c];
    for (size_t c = 0; c < step.shift.size(); ++c) step.shift[c] /= series.scale[c];
    if (!areFinite(dtype, series.scale) || !areFinite(dtype, step.shift)) return std::nullopt;
    if (!step.scale.empty()) continue;
    if (step.shift.empty() && std::ranges::min(series.scale) <= 0) return std::nullopt;
    series.steps.push_back(std::move(step));
  }
  return series;
}

Value addSteps(Builder& builder, const Unscaled& series, int64_t axis) {
  Value x = series.source;
  for (const Step& step : series.steps) {
    builder.setOrigin(step.node->origin);
    x = step.shift.empty() ? builder.add(*step.node->op, {x}, step.node->attributes)
                           : ops::add(builder, x, channelConstant(x->type.dtype, step.shift, axis));
  }
  return x;
}

/// A series is folded when its last step is reached, and the products get their new weights when they are.
class ForwardFolder {
 public:
  explicit ForwardFolder(const Module& module) : uses_(usesIn(module)) {
    std::unordered_set<const Node*> handedOver;
    forEachNode(module, [&](const Node& node) {
      if (isBackendRegion(node))
        forEachNode(node.blocks[0], [&](const Node& inner) { handedOver.insert(&inner); });
      if (takesScale(node) && !handedOver.contains(&node) &&
          mayRewrite(node.inputs[1], uses_[node.inputs[1]].count)) {
        products_[node.inputs[0]].push_back(&node);
      }
    });
  }

  Values operator()(Builder& builder, Node& node) {
    const Value& output = node.outputs.at(0);
    if (auto scaled = weights_.extract(output)) node.inputs[1] = scaled.mapped();
    const auto found = products_.find(output);
    if (found == products_.end() || std::ssize(found->second) != uses_[output].count) return {};
    const std::vector<const Node*>& products = found->second;
    const int64_t axis = inputChannelAxisOf(*products.front());
    if (!std::ranges::all_of(products,
                             [&](const Node* other) { return inputChannelAxisOf(*other) == axis; })) {
      return {};
    }
    const std::vector<Step> steps = stepsTo(builder, node, axis);
    // The longest series takes out the most, but a shorter one may avoid a negative scale before a relu.
    for (size_t first = 0; first < steps.size(); ++first) {
      if (steps[first].scale.empty()) continue;
      const auto series = takeOutScale(std::span(steps).subspan(first));
      if (series && scaleWeights(products, series->scale)) return {addSteps(builder, *series, axis)};
    }
    return {};
  }

 private:
  /// The steps that end in `last` and serve nothing else.
  std::vector<Step> stepsTo(const Builder& builder, const Node& last, int64_t axis) {
    constexpr size_t kMaxSteps = 8;
    const int64_t channels = last.outputs[0]->type.shape.rbegin()[axis].constant().value_or(0);
    std::vector<Step> steps;
    for (const Node* node = &last; node != nullptr && channels > 0 && steps.size() < kMaxSteps;) {
      auto step = stepOf(*node, axis, channels);
      if (!step) break;
      node = uses_[step->input].count == 1 ? builder.producer(step->input) : nullptr;
      steps.push_back(std::move(*step));
    }
    std::ranges::reverse(steps);
    return steps;
  }

  /// For all the products, or for none.
  bool scaleWeights(const std::vector<const Node*>& products, const Reals& scale) {
    std::unordered_map<Value, Value> scaled;
    for (const Node* product : products) {
      const Value weights = scaledWeights(*product, scale);
      if (!weights) return false;
      scaled[product->outputs[0]] = weights;
    }
    weights_.merge(scaled);
    return true;
  }

  std::unordered_map<Value, Uses> uses_;
  /// By their first input.
  std::unordered_map<Value, std::vector<const Node*>> products_;
  /// By the output of their product.
  std::unordered_map<Value, Value> weights_;
};

}  // namespace

Module forwardFoldScaleAxis(const Module& module) {
  const Module folded = exposeChannelScales(module);
  return rewrite(folded, ForwardFolder(folded));
}

}  // namespace kiln::passes
