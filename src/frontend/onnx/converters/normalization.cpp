#include "frontend/onnx/operators.h"
#include "frontend/onnx/positions.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/layers/normalize.h"
#include "ops/reductions/reduce.h"

namespace kiln::frontend::onnx {
namespace {

double epsilonOf(const Context& context) { return context.real("epsilon", 1e-5F); }

ir::Value widen(ir::Builder& builder, const ir::Value& x) {
  return ops::cast(builder, x, ops::workingType(x->type.dtype));
}

ir::Value plus(ir::Builder& builder, const ir::Value& x, double term) {
  return ops::add(builder, x, ops::scalar(x->type.dtype, term));
}

ir::Integers trailingAxes(const Context& context, int64_t fallback) {
  const int64_t rank = context[0]->type.rank();
  return ir::axisRange(context.axis(rank, fallback), rank);
}

/// Before opset 13 these operators take their input as a matrix, whose rows start at "axis".
ir::Integers softmaxAxes(const Context& context) {
  return context.opset < 13 ? trailingAxes(context, 1)
                            : ir::Integers{context.axis(context[0]->type.rank(), -1)};
}

ir::Value hardmax(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value& x = context[0];
  const ir::Integers axes = softmaxAxes(context);
  const int64_t axis = axes.front();
  ir::Shape shape = x->type.shape;
  shape[axis] = sym::product(std::span(shape).subspan(axis, axes.size()));
  shape.erase(shape.begin() + axis + 1, shape.begin() + axis + std::ssize(axes));
  if (shape[axis] == 0) return x;
  const ir::Value winners =
      ops::argReduce(builder, ops::kArgMax, ops::reshape(builder, x, shape), axis, true);
  const ir::Value wins = ops::equal(builder, winners, positionsAlong(builder, shape, axis));
  return ops::reshape(builder, ops::cast(builder, wins, x->type.dtype), x->type.shape);
}

ir::Values batchNormInTraining(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value& x = context.ofRankAtLeast(0, 2);
  ir::Integers axes = ir::axisRange(1, x->type.rank());
  axes.front() = 0;
  const ops::Moments moments = ops::moments(builder, widen(builder, x), axes);
  const ir::Value mean = ops::squeeze(builder, moments.mean, axes);
  const ir::Value variance = ops::squeeze(builder, moments.variance, axes);
  const double momentum = context.real("momentum", 0.9F);
  const auto running = [&](const ir::Value& old, const ir::Value& current) {
    const DType dtype = current->type.dtype;
    const ir::Value kept = ops::mul(builder, ops::cast(builder, old, dtype), ops::scalar(dtype, momentum));
    return ops::cast(builder,
                     ops::add(builder, kept, ops::mul(builder, current, ops::scalar(dtype, 1 - momentum))),
                     old->type.dtype);
  };
  return {ops::batchNorm(builder, x, context[1], context[2], mean, variance, epsilonOf(context)),
          running(context[3], mean), running(context[4], variance)};
}

ir::Values batchNorm(Context& context) {
  if (context.opset < 14 ? context.wants(1) : context.flag("training_mode"))
    return batchNormInTraining(context);
  // A vector is a batch of one channel.
  const ir::Value x =
      context[0]->type.rank() == 1 ? ops::unsqueeze(context.builder, context[0], {1}) : context[0];
  const ir::Value y =
      ops::batchNorm(context.builder, x, context[1], context[2], context[3], context[4], epsilonOf(context));
  return {x == context[0] ? y : ops::squeeze(context.builder, y, {1})};
}

ir::Values layerNorm(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Integers axes = trailingAxes(context, -1);
  const ir::Value y =
      ops::layerNorm(builder, context[0], context[1], context.optional(2), axes, epsilonOf(context));
  if (!context.wants(1) && !context.wants(2)) return {y};
  const ir::Values statistics = builder.addMany(ops::kNormStatistics, {widen(builder, context[0])},
                                                {{"axes", axes}, {"epsilon", epsilonOf(context)}});
  const DType stash = context.dtype("stash_type", DType::F32);
  return {y, ops::cast(builder, statistics[0], stash), ops::cast(builder, statistics[1], stash)};
}

ir::Value rmsNorm(Context& context) {
  const ir::Value y =
      ops::rmsNorm(context.builder, context[0], context[1], trailingAxes(context, -1), epsilonOf(context));
  return ops::cast(context.builder, y, context[1]->type.dtype);
}

/// ONNX Runtime's name for it, in the default domain. Its second output is what the input was scaled by.
ir::Values simplifiedLayerNorm(Context& context) {
  ir::Builder& builder = context.builder;
  if (context.has(2)) throw UnsupportedForm("a bias");
  const ir::Value x = widen(builder, context[0]);
  const ir::Value power =
      ops::reduce(builder, ops::kReduceMean, ops::mul(builder, x, x), trailingAxes(context, -1), true);
  const ir::Value root = builder.add(ops::kSqrt, {plus(builder, power, epsilonOf(context))});
  const ir::Value inverse = ops::div(builder, ops::scalar(x->type.dtype, 1), root);
  return {rmsNorm(context), ops::cast(builder, inverse, context.dtype("stash_type", DType::F32))};
}

ir::Value groupNorm(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value& x = context.ofRankAtLeast(0, 2);
  const sym::Expr& channels = x->type.shape[1];
  const int64_t groups = context.integer("num_groups");
  // Opset 18 has one scale and bias per group.
  const auto perChannel = [&](const ir::Value& values) {
    if (context.opset >= 21 || values->type.elementCount() != groups) return values;
    const ir::Value column = ops::reshape(builder, values, {groups, 1});
    return ops::reshape(builder, ops::broadcastTo(builder, column, {groups, sym::floorDiv(channels, groups)}),
                        {channels});
  };
  const ir::Value scale = perChannel(context[1]);
  return ops::groupNorm(builder, x, scale, perChannel(context[2]), groups, epsilonOf(context));
}

ir::Value meanVarianceNorm(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value& x = context[0];
  // Before opset 9 it has two flags instead of axes. They speak of an image's four axes, whatever the rank.
  ir::Integers usual = context.flag("across_channels") ? ir::Integers{0, 1, 2, 3} : ir::Integers{0, 2, 3};
  std::erase_if(usual, [&](int64_t axis) { return axis >= x->type.rank(); });
  ir::Integers axes = ir::normalizeAxes(context.integers("axes", usual), x->type.rank());
  if (axes.empty()) axes = ir::axisRange(0, x->type.rank());
  const ops::Moments moments = ops::moments(builder, widen(builder, x), axes);
  if (!context.flag("normalize_variance", true)) return ops::cast(builder, moments.centered, x->type.dtype);
  const ir::Value deviation =
      plus(builder, builder.add(ops::kSqrt, {moments.variance}), context.real("epsilon", 1e-9F));
  return ops::cast(builder, ops::div(builder, moments.centered, deviation), x->type.dtype);
}

ir::Value lpNorm(Context& context) {
  ir::Builder& builder = context.builder;
  const int64_t order = context.integer("p", 2);
  if (order != 1 && order != 2) throw ModelError("has p = {}, which is neither 1 nor 2", order);
  const ir::Value x = widen(builder, context[0]);
  const ir::Value terms = order == 1 ? builder.add(ops::kAbs, {x}) : ops::mul(builder, x, x);
  ir::Value norm = ops::reduce(builder, ops::kReduceSum, terms, {context.axis(x->type.rank(), -1)}, true);
  if (order == 2) norm = builder.add(ops::kSqrt, {norm});
  const ir::Value zero = ops::scalar(x->type.dtype, 0);
  const ir::Value isZero = ops::equal(builder, norm, zero);
  return ops::cast(builder, ops::select(builder, isZero, zero, ops::div(builder, x, norm)),
                   context[0]->type.dtype);
}

ir::Value instanceNorm(Context& context) {
  return ops::instanceNorm(context.builder, context[0], context[1], context[2], epsilonOf(context));
}

ir::Value softmax(Context& context) {
  return ops::softmax(context.builder, context[0], softmaxAxes(context));
}

ir::Value logSoftmax(Context& context) {
  return ops::logSoftmax(context.builder, context[0], softmaxAxes(context));
}

}  // namespace

Converters normalizationConverters() {
  return {
      {"BatchNormalization", batchNorm},
      {"GroupNormalization", groupNorm},
      {"Hardmax", hardmax},
      {"InstanceNormalization", instanceNorm},
      {"LayerNormalization", layerNorm},
      {"LogSoftmax", logSoftmax},
      {"LpNormalization", lpNorm},
      {"MeanVarianceNormalization", meanVarianceNorm},
      {"RMSNormalization", rmsNorm},
      {"SimplifiedLayerNormalization", simplifiedLayerNorm},
      {"Softmax", softmax},
  };
}

}  // namespace kiln::frontend::onnx
