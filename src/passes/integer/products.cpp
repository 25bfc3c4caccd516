#include <algorithm>
#include <cmath>

#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/windows/conv.h"
#include "ops/windows/pool.h"
#include "passes/common/constants.h"
#include "passes/integer/steps.h"
#include "sym/bounds.h"

namespace kiln::passes::integer {
namespace {

using namespace ir;

/// The largest magnitude of data - zero.
int64_t reach(const Dequantized& x) {
  if (!x.zero->constant) return UINT8_MAX;
  const int64_t lowest = isSigned(x.zero->type.dtype) ? INT8_MIN : 0;
  int64_t largest = 1;
  for (const int64_t zero : x.zero->constant->toIntegers()) {
    largest = std::max({largest, zero - lowest, lowest + UINT8_MAX - zero});
  }
  return largest;
}

bool sumFits(const Dequantized& a, const Dequantized& b, const sym::Expr& terms) {
  return sym::provesAtMost(terms, INT32_MAX / (reach(a) * reach(b)));
}

/// Whether the scale and the zero point stay the same along the last `count` axes but `skipped`.
bool isUniform(const Dequantized& x, int64_t count, int64_t skipped = 0) {
  return std::ranges::all_of(Values{x.scale, x.zero}, [&](const Value& parameter) {
    const Shape& shape = parameter->type.shape;
    const int64_t end = std::ssize(shape) - skipped;
    for (int64_t axis = std::max<int64_t>(end - count, 0); axis < end; ++axis) {
      if (shape[axis] != 1) return false;
    }
    return true;
  });
}

Value scaledSums(Builder& builder, const Value& sums, const Value& leftScale, const Value& rightScale) {
  const DType dtype = ops::workingType(leftScale->type.dtype);
  const Value left = folded(builder, ops::cast(builder, leftScale, dtype));
  const Value right = folded(builder, ops::cast(builder, rightScale, dtype));
  const Value scale = folded(builder, ops::mul(builder, left, right));
  const Value floats = ops::cast(builder, sums, dtype);
  const auto isNormal = [&](double x) { return std::isfinite(x) && std::abs(x) >= smallestNormal(dtype); };
  if (scale->constant && !std::ranges::all_of(scale->constant->toFloats(), isNormal))
    return ops::mul(builder, ops::mul(builder, floats, left), right);
  return ops::mul(builder, floats, scale);
}

/// One element, or one for each channel, made to broadcast against the result of a convolution.
Value alongChannels(Builder& builder, const Value& vector, const Value& result) {
  Shape column(result->type.rank() - 1, 1);
  column[0] = vector->type.elementCount();
  return folded(builder, ops::reshape(builder, folded(builder, vector), column));
}

Value convolve(Builder& builder, const Node& node, const Dequantized& x, const Dequantized& weights) {
  const Shape& kernel = weights.data->type.shape;
  const int64_t rank = std::ssize(kernel);
  if (!isUniform(x, rank) || !isUniform(weights, rank - 1) ||
      !sumFits(x, weights, sym::product(std::span(kernel).subspan(1)))) {
    return nullptr;
  }
  const Value sums = ops::centeredConv(builder, x, weights, ops::Window::of(node.attributes, x.data->type),
                                       node.attributes.get<int64_t>("groups"));
  Value result = scaledSums(builder, sums, x.scale, alongChannels(builder, weights.scale, sums));
  if (node.inputs.size() < 3) return result;
  return ops::add(builder, result, alongChannels(builder, node.inputs[2], sums));
}

Value multiply(Builder& builder, const Dequantized& a, const Dequantized& b) {
  const bool hasVector = a.data->type.rank() == 1 || b.data->type.rank() == 1;
  const bool factorsOut =
      hasVector ? a.isPerTensor() && b.isPerTensor() : isUniform(a, 1) && isUniform(b, 1, 1);
  if (!factorsOut || !sumFits(a, b, a.data->type.shape.back())) return nullptr;
  return scaledSums(builder, ops::centeredMatMul(builder, a, b), a.scale, b.scale);
}

/// As a depthwise convolution with ones, if every window has the same divisor.
Value average(Builder& builder, const Node& node, const Dequantized& x) {
  const ops::Window window = ops::Window::of(node.attributes, x.data->type);
  const auto& taps = node.attributes.get<Integers>("kernel");
  const sym::Exprs kernel(taps.begin(), taps.end());
  const sym::Exprs none(taps.size(), 0);
  const bool countsAllTaps = node.attributes.get<int64_t>("ceil_mode") == 0 &&
                             (node.attributes.get<int64_t>("count_padding") != 0 ||
                              (window.padsBefore == none && window.padsAfter == none));
  const int64_t channels = x.data->type.shape[1].constant().value_or(0);
  const int64_t count = sym::product(kernel).offset();
  if (!x.isPerTensor() || !countsAllTaps || channels == 0 || count > INT32_MAX / UINT8_MAX) return nullptr;
  const Value ones = ops::broadcastTo(builder, ops::scalar(DType::I8, 1), ops::prepend(channels, 1, kernel));
  const Value sums = ops::centeredConv(builder, x, {ones, ops::scalar(DType::I8, 0)}, window, channels);
  return scaledSums(builder, sums, x.scale, ops::scalar(DType::F64, 1 / static_cast<double>(count)));
}

}  // namespace

Value multiplyIntegers(Builder& builder, const Node& node) {
  const auto left = asDequantized(builder, node.inputs[0]);
  if (left && node.is(ops::kAvgPool)) return average(builder, node, *left);
  if (!node.is(ops::kConv) && !node.is(ops::kMatMul)) return nullptr;
  const auto right = asDequantized(builder, node.inputs[1]);
  if (!left || !right) return nullptr;
  return node.is(ops::kConv) ? convolve(builder, node, *left, *right) : multiply(builder, *left, *right);
}

}  // namespace kiln::passes::integer
