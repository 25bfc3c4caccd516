#include <algorithm>
#include <cmath>

#include "ops/common/constants.h"
#include "ops/common/operands.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/quantization/quantize.h"
#include "passes/integer/steps.h"

namespace kiln::passes::integer {
namespace {

using namespace ir;

/// Enough for a product, its bias, a residual and a clip.
constexpr int kMaxSteps = 5;

bool isIntegerSum(const Node* node) {
  return node != nullptr && node->is(ops::kCast) && node->inputs[0]->type.dtype == DType::I32;
}

/// value / step, with the division moved into the constants that the value is made from. Null if it is made
/// from anything but integers and constants.
Value inSteps(Builder& builder, const Value& value, const Value& step, int stepsLeft) {
  const auto divided = [&](const Value& constant) {
    return folded(builder, ops::div(builder, constant, step));
  };
  if (value->constant) return divided(value);
  const Node* node = builder.producer(value);
  if (node == nullptr || stepsLeft == 0) return nullptr;
  Values inputs = node->inputs;
  if (node->is(ops::kDequantize) || (node->is(ops::kMul) && isIntegerSum(builder.producer(inputs[0])))) {
    if (!inputs[1]->constant || inputs[1]->type.dtype != step->type.dtype) return nullptr;
    inputs[1] = divided(inputs[1]);
  } else if (node->is(ops::kAdd) || node->is(ops::kSub) || node->is(ops::kRelu) || node->is(ops::kMin) ||
             node->is(ops::kMax)) {
    for (Value& input : inputs) {
      input = inSteps(builder, input, step, stepsLeft - 1);
      if (!input) return nullptr;
    }
  } else {
    return nullptr;
  }
  return builder.add(*node->op, inputs, node->attributes);
}

bool isConstantWithin(const Value& value, double lowest, double highest) {
  return value->constant && std::ranges::all_of(value->constant->toFloats(),
                                                [&](double x) { return x >= lowest && x <= highest; });
}

/// The same for x / scale, where x may end in factors for its channels.
Value inStepsOfScale(Builder& builder, const Value& x, const Value& scale) {
  const Node* node = builder.producer(x);
  if (node != nullptr && node->is(ops::kMul) && node->inputs[0]->type == x->type &&
      !isIntegerSum(builder.producer(node->inputs[0])) && isConstantWithin(node->inputs[1], 1e-9, 1e9)) {
    const Value step = folded(builder, ops::div(builder, scale, node->inputs[1]));
    return step->constant ? inSteps(builder, node->inputs[0], step, kMaxSteps) : nullptr;
  }
  return ops::soleElement(scale) == 1.0 ? nullptr : inSteps(builder, x, scale, kMaxSteps);
}

/// Drops a last relu or clip that saturation does as well.
Value withoutClips(const Builder& builder, Value steps, const Value& zero) {
  if (!zero->constant) return steps;
  const double lowest = (isSigned(zero->type.dtype) ? INT8_MIN : 0) - *ops::soleElement(zero);
  for (const Node* node = builder.producer(steps); node != nullptr; node = builder.producer(steps)) {
    const bool isNeedless =
        (node->is(ops::kRelu) && lowest == 0) ||
        (node->is(ops::kMax) && isConstantWithin(node->inputs[1], -HUGE_VAL, lowest + 0.25)) ||
        (node->is(ops::kMin) && isConstantWithin(node->inputs[1], lowest + UINT8_MAX - 0.25, HUGE_VAL));
    if (!isNeedless || node->inputs[0]->type != steps->type) break;
    steps = node->inputs[0];
  }
  return steps;
}

/// Null if there is nothing better than a plain `quantize`.
Value quantized(Builder& builder, const Value& x, const Value& scale, const Value& zero) {
  if (const auto source = asDequantized(builder, x)) {
    const Value ownZero = ops::shiftedTo(builder, zero, source->zero->type.dtype);
    if (areAlike(*source, {{nullptr, ownZero}, scale})) {
      return ops::shiftedTo(builder, source->data, zero->type.dtype);
    }
  }
  const Value steps = x->constant ? nullptr : inStepsOfScale(builder, x, scale);
  if (!steps) return nullptr;
  return builder.add(ops::kQuantize,
                     {withoutClips(builder, steps, zero), ops::scalar(scale->type.dtype, 1), zero});
}

/// Quantises each part, so that what is joined is bytes.
Value quantizedParts(Builder& builder, const Node& concat, const Value& scale, const Value& zero) {
  Values parts;
  for (const Value& input : concat.inputs) {
    Value part = quantized(builder, input, scale, zero);
    if (!part) part = builder.add(ops::kQuantize, {input, scale, zero});
    parts.push_back(ops::shiftedTo(builder, part, DType::U8));
  }
  return ops::shiftedTo(builder, builder.add(ops::kConcat, parts, concat.attributes), zero->type.dtype);
}

}  // namespace

Value requantize(Builder& builder, const Node& node) {
  const Value& x = node.inputs[0];
  const Value& scale = node.inputs[1];
  const Value& zero = node.inputs[2];
  if (!ops::isByte(zero->type.dtype) || zero->type.rank() != 0 || !ordinaryScale(scale) ||
      ops::workingType(x->type.dtype) != x->type.dtype) {
    return nullptr;
  }
  const Node* source = builder.producer(x);
  if (source != nullptr && source->is(ops::kConcat)) return quantizedParts(builder, *source, scale, zero);
  return quantized(builder, x, scale, zero);
}

}  // namespace kiln::passes::integer
