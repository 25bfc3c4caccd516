#include "ops/layers/loss.h"

#include "ops/common/constants.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;

namespace {

Value labelsOf(Builder& builder, Call& call) {
  const Shape& shape = call[0]->type.shape;
  const Type& labels = call[1]->type;
  checkRank(call[1], std::ssize(shape) - 1, "labels");
  if (!isInteger(labels.dtype)) throw ModelError("needs integer labels, not {}", labels.toString());
  for (size_t axis = 0; axis < labels.shape.size(); ++axis)
    call.requireEqual(labels.shape[axis], shape[axis == 0 ? 0 : axis + 1],
                      "has {} labels for {} rows of scores");
  return ops::cast(builder, call[1], DType::I64);
}

Values expandNegativeLogLikelihood(Builder& builder, Call& call) {
  checkFloat(call[0]);
  checkLeastRank(call[0], 2, "scores");
  const DType dtype = workingType(call[0]->type.dtype);
  const Value given = labelsOf(builder, call);
  Value ignored;
  if (call.attributes.contains("ignore_index"))
    ignored =
        ops::equal(builder, given, integerScalar(DType::I64, call.attributes.get<int64_t>("ignore_index")));
  const auto zeroIgnored = [&](const Value& x) {
    return ignored ? ops::select(builder, ignored, scalar(x->type.dtype, 0), x) : x;
  };
  const Value labels = zeroIgnored(given);

  Value weights = broadcastTo(builder, scalar(dtype, 1), labels->type.shape);
  if (call.has(2)) {
    checkRank(call[2], 1, "weights");
    call.requireEqual(call[2]->type.shape[0], call[0]->type.shape[1], "has {} weights for {} classes");
    weights = gather(builder, ops::cast(builder, call[2], dtype), labels, 0);
  }
  const Value logs = ops::cast(builder, call[0], dtype);
  const Value chosen =
      squeeze(builder, gatherElements(builder, logs, unsqueeze(builder, labels, {1}), 1), {1});
  Value loss = zeroIgnored(mul(builder, builder.add(kNeg, {chosen}), weights));

  const auto total = [&](const Value& x) {
    return ops::reduce(builder, kReduceSum, x, axisRange(0, x->type.rank()), false);
  };
  const auto& reduction = call.attributes.get<std::string>("reduction");
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = ops::div(builder, loss, total(zeroIgnored(weights)));
  return {ops::cast(builder, loss, call[0]->type.dtype)};
}

}  // namespace

const Op kNegativeLogLikelihood{
    .name = "negative_log_likelihood",
    .doc =
        "The loss -weights[label] * logs[batch, label, ...] of each of the labels [batch, ...]. A mean "
        "divides by the sum of their weights. A label that equals `ignore_index` does not count.",
    .operands = {"logs", {"labels", kOwnDType}, {"weights", kOptional}},
    .attributes = {{"ignore_index", Takes::Integer, kOptional},
                   Parameter::oneOf("reduction", {"mean", "sum", "none"})},
    .expand = expandNegativeLogLikelihood};

extern const Family kLosses{"Layers", {&kNegativeLogLikelihood}};

}  // namespace kiln::ops
