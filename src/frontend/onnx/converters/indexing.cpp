#include "frontend/onnx/batch_change.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/positions.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"

namespace kiln::frontend::onnx {
namespace {

/// One known index makes a slice, which needs no check in the kernel and which views can follow.
ir::Value pick(Context& context, const ir::Value& x, int64_t axis, int64_t index,
               const ir::Shape& indexShape) {
  const sym::Expr& extent = x->type.shape[axis];
  const sym::Expr position = index < 0 ? extent + index : index;
  const std::string message = "takes index {} of an axis of size {}, which is out of range";
  context.require(position, message, {index, extent});
  context.require(extent - position - 1, message, {index, extent});
  ir::Shape shape = x->type.shape;
  shape.insert(shape.erase(shape.begin() + axis), indexShape.begin(), indexShape.end());
  return ops::reshape(context.builder, ops::sliceAxis(context.builder, x, axis, position, 1), shape);
}

ir::Value gather(Context& context) {
  const ir::Value& x = context[0];
  const ir::Value& indices = context[1];
  const int64_t axis = context.axis(x->type.rank(), 0);
  if (axis == 0 && context.scope.import().batch) {
    if (ir::Value rows = gatherOverBatch(context, x, ops::unsqueeze(context.builder, indices, {-1})))
      return rows;
  }
  if (indices->type.elementCount() == 1 && isSigned(indices->type.dtype)) {
    if (const auto index = context.constantIntegers(indices))
      return pick(context, x, axis, index->front(), indices->type.shape);
  }
  return ops::gather(context.builder, x, indices, axis);
}

ir::Value gatherElements(Context& context) {
  const ir::Value indices = repeatOverBatch(context, context[1], context[0]->type.shape);
  const ir::Value x = repeatOverBatch(context, context[0], indices->type.shape);
  return ops::gatherElements(context.builder, x, indices, context.axis(x->type.rank(), 0));
}

ir::Value gatherNd(Context& context) {
  const int64_t batchAxes = context.integer("batch_dims", 0);
  const ir::Value rows = batchAxes == 0 ? gatherOverBatch(context, context[0], context[1]) : nullptr;
  return rows ? rows : ops::gatherNd(context.builder, context[0], context[1], batchAxes);
}

ir::Value reverseSequence(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value& x = context.ofRankAtLeast(0, 2);
  const int64_t timeAxis = ir::normalizeAxis(context.integer("time_axis", 0), 2);
  if (context.integer("batch_axis", 1) != 1 - timeAxis)
    throw ModelError("needs axes 0 and 1 for batch and time");
  ir::Shape perSequence(x->type.rank(), 1);
  perSequence[1 - timeAxis] = x->type.shape[1 - timeAxis];
  const ir::Value lengths = ops::reshape(builder, context[1], perSequence);
  const ir::Value times = positionsAlong(builder, x->type.shape, timeAxis);
  const ir::Value mirrored =
      ops::sub(builder, ops::sub(builder, lengths, ops::integerScalar(DType::I64, 1)), times);
  const ir::Value sources = ops::select(builder, ops::less(builder, times, lengths), mirrored, times);
  return ops::gatherElements(builder, x, ops::broadcastTo(builder, sources, x->type.shape), timeAxis);
}

}  // namespace

Converters indexingConverters() {
  return {
      {"Gather", gather},
      {"GatherElements", gatherElements},
      {"GatherND", gatherNd},
      {"ReverseSequence", reverseSequence},
  };
}

}  // namespace kiln::frontend::onnx
