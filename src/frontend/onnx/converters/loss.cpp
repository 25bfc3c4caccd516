#include "frontend/onnx/operators.h"
#include "ops/common/axes.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/layers/normalize.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"

namespace kiln::frontend::onnx {
namespace {

ir::Value workingScores(Context& context) {
  const ir::Value& scores = context.ofRankAtLeast(0, 2);
  return ops::cast(context.builder, scores, ops::workingType(scores->type.dtype));
}

/// `logs` is [batch, classes, ...], and the labels lack its axis of classes.
ir::Value negativeLogLikelihood(Context& context, const ir::Value& logs) {
  ir::Builder& builder = context.builder;
  const ir::Shape& shape = logs->type.shape;
  const DType dtype = logs->type.dtype;
  ir::Value labels = context.ofRank(1, logs->type.rank() - 1);
  if (!isInteger(labels->type.dtype))
    throw ModelError("needs integer labels, not {}", labels->type.toString());
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    context.requireEqual(labels->type.shape[axis], shape[axis == 0 ? 0 : axis + 1],
                         "has {} labels for {} rows of scores");
  }
  labels = ops::cast(builder, labels, DType::I64);
  const ir::Value ignored =
      context.hasAttribute("ignore_index")
          ? ops::equal(builder, labels, ops::integerScalar(DType::I64, context.integer("ignore_index")))
          : nullptr;
  const auto zeroIgnored = [&](const ir::Value& x) {
    return ignored ? ops::select(builder, ignored, ops::scalar(x->type.dtype, 0), x) : x;
  };
  labels = zeroIgnored(labels);

  ir::Value weights = ops::broadcastTo(builder, ops::scalar(dtype, 1), labels->type.shape);
  if (context.has(2)) {
    context.requireEqual(context.ofRank(2, 1)->type.shape[0], shape[1], "has {} weights for {} classes");
    weights = ops::gather(builder, ops::cast(builder, context[2], dtype), labels, 0);
  }
  const ir::Value chosen =
      ops::squeeze(builder, ops::gatherElements(builder, logs, ops::unsqueeze(builder, labels, {1}), 1), {1});
  ir::Value loss = zeroIgnored(ops::mul(builder, builder.add(ops::kNeg, {chosen}), weights));

  const auto total = [&](const ir::Value& x) {
    return ops::reduce(builder, ops::kReduceSum, x, ops::axisRange(0, x->type.rank()), false);
  };
  const std::string_view reduction = context.choice("reduction", {"mean", "sum", "none"});
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = ops::div(builder, loss, total(zeroIgnored(weights)));
  return ops::cast(builder, loss, context[0]->type.dtype);
}

ir::Value negativeLogLikelihoodLoss(Context& context) {
  return negativeLogLikelihood(context, workingScores(context));
}

ir::Values softmaxCrossEntropyLoss(Context& context) {
  const ir::Value logs = ops::logSoftmax(context.builder, workingScores(context), {1});
  return {negativeLogLikelihood(context, logs), ops::cast(context.builder, logs, context[0]->type.dtype)};
}

}  // namespace

Converters lossConverters() {
  return {
      {"NegativeLogLikelihoodLoss", negativeLogLikelihoodLoss},
      {"SoftmaxCrossEntropyLoss", softmaxCrossEntropyLoss},
  };
}

}  // namespace kiln::frontend::onnx
