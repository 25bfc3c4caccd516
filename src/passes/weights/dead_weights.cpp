#include "passes/weights/dead_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <unordered_set>

#include "ops/elementwise/elementwise.h"
#include "passes/common/constants.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr int64_t kFewestDeadWeights = 8;
/// Beside a weight of this size, a denormal is 2^82 times smaller than that weight's rounding.
constexpr float kLeastLiveWeight = 0x1p-20F;

/// Whether the elements fill one stretch of memory, in any order of the axes.
bool fillsItsMemory(const Tensor& tensor) {
  int64_t last = 0;
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    if (tensor.shape()[axis] > 1 && tensor.strides()[axis] <= 0) return false;
    last += (tensor.shape()[axis] - 1) * tensor.strides()[axis];
  }
  return last + 1 == tensor.elementCount();
}

float weightAt(const std::byte* data, int64_t i) {
  float weight = 0;
  std::memcpy(&weight, data + i * sizeof(float), sizeof(float));
  return weight;
}

/// By its bits, which is quick on every CPU.
bool isDenormalWeight(float weight) { return (std::bit_cast<uint32_t>(weight) << 1) - 1 < (1U << 24) - 1; }

int64_t countDenormals(const std::byte* data, int64_t count) {
  // The compiler vectorises only a loop of a fixed length.
  constexpr int kBlock = 64;
  int64_t total = 0;
  int64_t first = 0;
  for (; first + kBlock <= count; first += kBlock) {
    int found = 0;
    for (int i = 0; i < kBlock; ++i) found += static_cast<int>(isDenormalWeight(weightAt(data, first + i)));
    total += found;
  }
  for (; first < count; ++first) total += static_cast<int>(isDenormalWeight(weightAt(data, first)));
  return total;
}

/// Null if the constant stays as it is.
Value withoutDeadWeights(const Tensor& weights) {
  const int64_t count = weights.elementCount();
  if (weights.dtype() != DType::F32 || count < kFewestDeadWeights || !fillsItsMemory(weights)) return nullptr;
  if (countDenormals(weights.data(), count) < kFewestDeadWeights) return nullptr;
  Tensor copy = Tensor::allocate(DType::F32, {count});
  auto* flushed = reinterpret_cast<float*>(copy.mutableData());
  bool hasLive = false;
  for (int64_t i = 0; i < count; ++i) {
    const float weight = weightAt(weights.data(), i);
    flushed[i] = isDenormalWeight(weight) ? std::copysign(0.0F, weight) : weight;
    hasLive = hasLive || (std::isfinite(weight) && std::abs(weight) >= kLeastLiveWeight);
  }
  return hasLive ? makeConstant(copy.view(weights.shape(), weights.strides())) : nullptr;
}

/// The nodes that are products, or that scale or shift the result of such a node by a constant.
class Layers {
 public:
  bool add(const Node& node) {
    const auto isKnown = [&](const Value& x) { return x->constant || results_.contains(x); };
    const bool scalesOrShifts = node.is(ops::kAdd) || node.is(ops::kSub) || node.is(ops::kMul);
    if (!node.is(Trait::Product) && !(scalesOrShifts && std::ranges::all_of(node.inputs, isKnown)))
      return false;
    results_.insert(node.outputs[0]);
    return true;
  }

 private:
  std::unordered_set<Value> results_;
};

}  // namespace

Module flushDeadWeights(const Module& module) {
  auto uses = usesIn(module);
  Layers layers;
  return rewrite(module, [&](Builder&, Node& node) -> Values {
    if (!layers.add(node)) return {};
    for (Value& x : node.inputs) {
      if (!x->constant || !mayRewrite(x, uses[x].count)) continue;
      if (Value flushed = withoutDeadWeights(*x->constant)) x = std::move(flushed);
    }
    return {};
  });
}

}  // namespace kiln::passes
