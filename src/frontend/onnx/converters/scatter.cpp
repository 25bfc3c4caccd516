#include "ops/indexing/scatter.h"

#include "frontend/onnx/operators.h"
#include "frontend/onnx/positions.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"

namespace kiln::frontend::onnx {
namespace {

/// One node's indices, in both directions.
struct Indexing {
  std::function<ir::Value(const ir::Value& x, const ir::Value& updates, std::string_view reduction)> scatter;
  std::function<ir::Value(const ir::Value& x)> gather;
};

/// The mean of each element and its updates, rounded down for integers. Terms are divided before they are
/// added, so that no sum overflows.
ir::Value scatterMean(Context& context, const Indexing& indexing) {
  ir::Builder& builder = context.builder;
  const DType dtype = context[0]->type.dtype;
  if (dtype == DType::Bool) throw ModelError("cannot take the mean of bools");
  const DType integers = isSigned(dtype) ? DType::I64 : DType::U64;
  const DType working = isFloat(dtype) ? DType::F64 : integers;
  const ir::Value x = ops::cast(builder, context[0], working);
  const ir::Value updates = ops::cast(builder, context[2], working);
  const auto onesLike = [&](const ir::Value& value) {
    return ops::broadcastTo(builder, ops::scalar(working, 1), value->type.shape);
  };
  const ir::Values ones{onesLike(x), onesLike(updates)};
  const ir::Value counts = indexing.scatter(ones[0], ones[1], "add");
  const ir::Value updateCounts = indexing.gather(counts);
  const auto sumOf = [&](const ir::Op& division) {
    const ir::Value own = builder.add(division, {x, counts});
    return indexing.scatter(own, builder.add(division, {updates, updateCounts}), "add");
  };
  ir::Value mean = sumOf(ops::kDiv);
  if (!isFloat(dtype)) {
    const ir::Value rest = sumOf(ops::kRem);
    const ir::Value whole = ops::sub(builder, rest, builder.add(ops::kFloorMod, {rest, counts}));
    mean = ops::add(builder, mean, ops::div(builder, whole, counts));
  }
  return ops::cast(builder, mean, dtype);
}

ir::Value scatter(Context& context, const Indexing& indexing) {
  const std::string_view reduction =
      context.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  return reduction == "mean" ? scatterMean(context, indexing)
                             : indexing.scatter(context[0], context[2], reduction);
}

ir::Value scatterElements(Context& context) {
  const int64_t axis = context.axis(context[0]->type.rank(), 0);
  const auto write = [&](const ir::Value& x, const ir::Value& updates, std::string_view reduction) {
    return ops::scatterElements(context.builder, x, context[1], updates, axis, reduction);
  };
  const auto read = [&](const ir::Value& x) {
    return ops::gatherElements(context.builder, x, context[1], axis);
  };
  return scatter(context, {write, read});
}

ir::Value scatterNd(Context& context) {
  const auto write = [&](const ir::Value& x, const ir::Value& updates, std::string_view reduction) {
    return ops::scatterNd(context.builder, x, context[1], updates, reduction);
  };
  const auto read = [&](const ir::Value& x) { return ops::gatherNd(context.builder, x, context[1], 0); };
  return scatter(context, {write, read});
}

ir::Value tensorScatter(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Shape& cache = context[0]->type.shape;
  const ir::Shape& update = context.ofRank(1, std::ssize(cache))->type.shape;
  const int64_t axis = context.axis(std::ssize(cache), -2);
  if (axis == 0) throw ModelError("cannot write along the batch axis");
  for (int64_t other = 0; other < std::ssize(cache); ++other) {
    if (other != axis)
      context.requireEqual(update[other], cache[other], "has an update of size {} for a cache of size {}");
  }
  context.require(cache[axis] - update[axis], "writes {} entries to a cache of {}",
                  {update[axis], cache[axis]});

  ir::Value positions = positionsAlong(builder, update, axis);
  if (context.has(2)) {
    ir::Shape perRow(cache.size(), 1);
    perRow.front() = cache.front();
    positions = ops::add(builder, positions, ops::reshape(builder, context[2], perRow));
  }
  if (context.choice("mode", {"linear", "circular"}) == "circular") {
    positions = builder.add(ops::kFloorMod, {positions, ops::sizes(builder, {cache[axis]}, {})});
  }
  return ops::scatterElements(builder, context[0], ops::broadcastTo(builder, positions, update), context[1],
                              axis);
}

}  // namespace

Converters scatterConverters() {
  return {
      {"Scatter", scatterElements},
      {"ScatterElements", scatterElements},
      {"ScatterND", scatterNd},
      {"TensorScatter", tensorScatter},
  };
}

}  // namespace kiln::frontend::onnx
