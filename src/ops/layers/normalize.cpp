#include "ops/layers/normalize.h"

#include "ops/common/broadcast.h"
#include "ops/common/constants.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/backward.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;

namespace {

/// An input in the dtype in which the first one is worked on.
Value workingInput(Builder& builder, Call& call, size_t position) {
  checkFloat(call[position]);
  return ops::cast(builder, call[position], workingType(call[0]->type.dtype));
}

Values finish(Builder& builder, Call& call, const Value& result) {
  return {ops::cast(builder, result, call[0]->type.dtype)};
}

/// The input less its maximum, so that no exponential overflows.
Value shiftedInput(Builder& builder, Call& call, const Integers& axes) {
  const Value x = workingInput(builder, call, 0);
  return sub(builder, x, ops::reduce(builder, kReduceMax, x, axes, true));
}

Values expandSoftmax(Builder& builder, Call& call) {
  const auto& axes = call.attributes.get<Integers>("axes");
  const Value powers = builder.add(kExp, {shiftedInput(builder, call, axes)});
  return finish(builder, call,
                ops::div(builder, powers, ops::reduce(builder, kReduceSum, powers, axes, true)));
}

Values expandLogSoftmax(Builder& builder, Call& call) {
  const auto& axes = call.attributes.get<Integers>("axes");
  const Value shifted = shiftedInput(builder, call, axes);
  // The maximum's own term of 1 is left to log1p, since adding it would round away small probabilities.
  const DType dtype = shifted->type.dtype;
  const Value isMaximum = ops::equal(builder, shifted, scalar(dtype, 0));
  const Value others = ops::select(builder, isMaximum, scalar(dtype, 0), builder.add(kExp, {shifted}));
  const Value maxima = ops::reduce(builder, kReduceSum, ops::cast(builder, isMaximum, dtype), axes, true);
  const Value ties = sub(builder, maxima, scalar(dtype, 1));
  const Value rest = add(builder, ops::reduce(builder, kReduceSum, others, axes, true), ties);
  return finish(builder, call, sub(builder, shifted, builder.add(kLog1p, {rest})));
}

Value meanSquare(Builder& builder, const Value& x, const Integers& axes) {
  return ops::reduce(builder, kReduceMean, mul(builder, x, x), axes, true);
}

Value deviation(Builder& builder, Call& call, const Value& variance) {
  const Value epsilon = scalar(variance->type.dtype, call.attributes.get<double>("epsilon"));
  return builder.add(kSqrt, {add(builder, variance, epsilon)});
}

Value inverseDeviation(Builder& builder, Call& call, const Value& variance) {
  return ops::div(builder, scalar(variance->type.dtype, 1), deviation(builder, call, variance));
}

/// One division for each variance, and a multiplication for each element.
Value divideByDeviation(Builder& builder, Call& call, const Value& x, const Value& variance) {
  return mul(builder, x, inverseDeviation(builder, call, variance));
}

Value standardize(Builder& builder, Call& call, const Value& x, const Integers& axes) {
  const Moments statistics = moments(builder, x, axes);
  return divideByDeviation(builder, call, statistics.centered, statistics.variance);
}

/// Multiplies by the second input and adds the third, as far as they are there.
Values scaleAndShift(Builder& builder, Call& call, Value result) {
  for (size_t position = 1; position < call.inputs.size(); ++position) {
    requireBroadcastsTo(call, call[position]->type.shape, call[0]->type.shape);
    result = builder.add(position == 1 ? kMul : kAdd, {result, workingInput(builder, call, position)});
  }
  return finish(builder, call, result);
}

Values expandLayerNorm(Builder& builder, Call& call) {
  const Value x = workingInput(builder, call, 0);
  return scaleAndShift(builder, call, standardize(builder, call, x, call.attributes.get<Integers>("axes")));
}

Values expandNormStatistics(Builder& builder, Call& call) {
  const Moments all = moments(builder, workingInput(builder, call, 0), call.attributes.get<Integers>("axes"));
  const Value inverse = inverseDeviation(builder, call, all.variance);
  return {finish(builder, call, all.mean).front(), finish(builder, call, inverse).front()};
}

Values expandRmsNorm(Builder& builder, Call& call) {
  const Value x = workingInput(builder, call, 0);
  const Value power = meanSquare(builder, x, call.attributes.get<Integers>("axes"));
  return scaleAndShift(builder, call, divideByDeviation(builder, call, x, power));
}

/// An input over the axes of the data from the second on, reshaped to broadcast against the data.
Value channelInput(Builder& builder, Call& call, size_t position) {
  const Type& x = call[0]->type;
  const Type& given = call[position]->type;
  const std::string failure = fmt::format("cannot normalise {} with {}", x.toString(), given.toString());
  if (given.rank() < 1 || given.rank() >= x.rank()) throw ModelError(failure);
  Shape shape = given.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    call.requireEqual(x.shape[axis + 1], shape[axis], failure + ": size {} against {}");
  }
  shape.resize(x.rank() - 1, 1);
  return reshape(builder, workingInput(builder, call, position), shape);
}

Values expandBatchNorm(Builder& builder, Call& call) {
  const Value x = workingInput(builder, call, 0);
  const Value scale = channelInput(builder, call, 1);
  const Value bias = channelInput(builder, call, 2);
  const Value mean = channelInput(builder, call, 3);
  const Value variance = channelInput(builder, call, 4);
  const Value factor = ops::div(builder, scale, deviation(builder, call, variance));
  const Value shift = sub(builder, bias, mul(builder, mean, factor));
  return finish(builder, call, add(builder, mul(builder, x, factor), shift));
}

Values scaleAndShiftChannels(Builder& builder, Call& call, const Value& standardized) {
  const Value scaled = mul(builder, standardized, channelInput(builder, call, 1));
  return finish(builder, call, add(builder, scaled, channelInput(builder, call, 2)));
}

Values expandGroupNorm(Builder& builder, Call& call) {
  checkLeastRank(call[0], 2, "data");
  const Shape& shape = call[0]->type.shape;
  const int64_t groups = call.attributes.get<int64_t>("groups");
  if (groups < 1) throw ModelError("needs a positive number of groups, not {}", groups);
  call.requireNonNegative(-sym::mod(shape[1], groups), "cannot divide {} channels into {} groups",
                          {shape[1], groups});
  Shape grouped = shape;
  grouped[1] = sym::floorDiv(shape[1], groups);
  grouped.insert(grouped.begin() + 1, groups);
  const Value x = reshape(builder, workingInput(builder, call, 0), grouped);
  const Value standardized = standardize(builder, call, x, axisRange(2, x->type.rank()));
  return scaleAndShiftChannels(builder, call, reshape(builder, standardized, shape));
}

Values expandInstanceNorm(Builder& builder, Call& call) {
  const Value x = workingInput(builder, call, 0);
  return scaleAndShiftChannels(builder, call, standardize(builder, call, x, axisRange(2, x->type.rank())));
}

Value ofSoftmax(const Backward& b) {
  const Term g = b.g();
  const Term y = b.y();
  return y * (g - sumOf(b, g * y));
}

Value ofLogSoftmax(const Backward& b) {
  const Term g = b.g();
  return g - b.y().apply(kExp) * sumOf(b, g);
}

}  // namespace

const Op kSoftmax{.name = "softmax",
                  .doc = "exp(x), divided by its sum over the axes.",
                  .operands = {"x"},
                  .attributes = {{"axes", Takes::Axes, Integers{-1}}},
                  .expand = expandSoftmax,
                  .derivative = ofSoftmax};
const Op kLogSoftmax{.name = "log_softmax",
                     .doc = "The logarithm of softmax.",
                     .operands = {"x"},
                     .attributes = {{"axes", Takes::Axes, Integers{-1}}},
                     .expand = expandLogSoftmax,
                     .derivative = ofLogSoftmax};
const Op kLayerNorm{.name = "layer_norm",
                    .doc =
                        "(x - mean) / sqrt(variance + epsilon) * scale + bias, with the statistics taken "
                        "over the axes. scale and bias broadcast to x.",
                    .operands = {"x", {"scale", kOptional, 1}, {"bias", kOptional}},
                    .attributes = {{"axes", Takes::Axes, Integers{-1}}, {"epsilon", Takes::Real, 1e-5}},
                    .traits = Trait::Norm,
                    .expand = expandLayerNorm};
const Op kNormStatistics{
    .name = "norm_statistics",
    .doc = "The mean and 1 / sqrt(variance + epsilon) of layer_norm. The axes stay, with size 1.",
    .operands = {"x"},
    .attributes = {{"axes", Takes::Axes, Integers{-1}}, {"epsilon", Takes::Real, 1e-5}},
    .results = {"mean", "inverse_deviation"},
    .expand = expandNormStatistics};
const Op kRmsNorm{.name = "rms_norm",
                  .doc = "x / sqrt(mean(x * x) + epsilon) * scale + bias, with the mean taken over the axes.",
                  .operands = {"x", {"scale", kOptional, 1}, {"bias", kOptional}},
                  .attributes = {{"axes", Takes::Axes, Integers{-1}}, {"epsilon", Takes::Real, 1e-5}},
                  .traits = Trait::Norm,
                  .expand = expandRmsNorm};
const Op kBatchNorm{.name = "batch_norm",
                    .doc =
                        "Normalises [batch, channels, ...] with given statistics. The other operands are "
                        "[channels], or have the shape of more axes of x from the second on.",
                    .operands = {"x", "scale", "bias", "mean", "variance"},
                    .attributes = {{"epsilon", Takes::Real, 1e-5}},
                    .traits = Trait::Norm | Trait::FitsHalves,
                    .expand = expandBatchNorm};
const Op kGroupNorm{.name = "group_norm",
                    .doc = "Normalises each group of channels in each sample. scale and bias are [channels].",
                    .operands = {"x", "scale", "bias"},
                    .attributes = {{"groups", Takes::Integer}, {"epsilon", Takes::Real, 1e-5}},
                    .traits = Trait::Norm,
                    .expand = expandGroupNorm};
const Op kInstanceNorm{.name = "instance_norm",
                       .doc = "Normalises each channel of each sample. scale and bias are [channels].",
                       .operands = {"x", "scale", "bias"},
                       .attributes = {{"epsilon", Takes::Real, 1e-5}},
                       .traits = Trait::Norm,
                       .expand = expandInstanceNorm};

extern const Family kNormalizations{"Normalisation",
                                    {&kSoftmax, &kLogSoftmax, &kLayerNorm, &kNormStatistics, &kRmsNorm,
                                     &kBatchNorm, &kGroupNorm, &kInstanceNorm}};

Value softmax(Builder& builder, const Value& x, const Integers& axes) {
  return builder.add(kSoftmax, {x}, {{"axes", axes}});
}

Value logSoftmax(Builder& builder, const Value& x, const Integers& axes) {
  return builder.add(kLogSoftmax, {x}, {{"axes", axes}});
}

Value layerNorm(Builder& builder, const Value& x, const Value& scale, const Value& bias, const Integers& axes,
                double epsilon) {
  return builder.add(kLayerNorm, {x, scale, bias}, {{"axes", axes}, {"epsilon", epsilon}});
}

Value rmsNorm(Builder& builder, const Value& x, const Value& scale, const Integers& axes, double epsilon) {
  return builder.add(kRmsNorm, {x, scale}, {{"axes", axes}, {"epsilon", epsilon}});
}

Value batchNorm(Builder& builder, const Value& x, const Value& scale, const Value& bias, const Value& mean,
                const Value& variance, double epsilon) {
  return builder.add(kBatchNorm, {x, scale, bias, mean, variance}, {{"epsilon", epsilon}});
}

Value groupNorm(Builder& builder, const Value& x, const Value& scale, const Value& bias, int64_t groups,
                double epsilon) {
  return builder.add(kGroupNorm, {x, scale, bias}, {{"groups", groups}, {"epsilon", epsilon}});
}

Value instanceNorm(Builder& builder, const Value& x, const Value& scale, const Value& bias, double epsilon) {
  return builder.add(kInstanceNorm, {x, scale, bias}, {{"epsilon", epsilon}});
}

Moments moments(Builder& builder, const Value& x, const Integers& axes) {
  const Value mean = ops::reduce(builder, kReduceMean, x, axes, true);
  const Value centered = sub(builder, x, mean);
  return {mean, centered, meanSquare(builder, centered, axes)};
}

}  // namespace kiln::ops
