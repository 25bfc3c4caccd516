#include "frontend/onnx/operators.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/compact.h"
#include "ops/indexing/gather.h"
#include "ops/indexing/scatter.h"
#include "ops/indexing/sort.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/reductions/scan.h"

namespace kiln::frontend::onnx {
namespace {

ir::Values topK(Context& context) {
  const ir::Value& x = context[0];
  const int64_t axis = context.axis(x->type.rank(), -1);
  const sym::Expr count = context.opset < 10 ? context.integer("k") : context.size(context[1]);
  const ir::Value positions =
      ops::topPositions(context.builder, x, axis, count, context.flag("largest", true));
  return {ops::gatherElements(context.builder, x, positions, axis), positions};
}

ir::Value nonZero(Context& context) { return ops::nonZero(context.builder, context[0]); }

/// The first input and its attribute "axis", or without one the input as a vector.
std::pair<ir::Value, int64_t> alongAxisOrFlat(Context& context) {
  const ir::Value& x = context[0];
  if (context.hasAttribute("axis")) return {x, context.axis(x->type.rank())};
  return {ops::reshape(context.builder, x, {x->type.elementCount()}), 0};
}

ir::Value compress(Context& context) {
  const auto [x, axis] = alongAxisOrFlat(context);
  return ops::gather(context.builder, x, ops::truePositions(context.builder, context[1]), axis);
}

/// A matrix with one row for each position along `axis`.
ir::Value rowsAlong(ir::Builder& builder, const ir::Value& x, int64_t axis) {
  ir::Integers order = ir::axisRange(0, x->type.rank());
  order.erase(order.begin() + axis);
  order.insert(order.begin(), axis);
  const ir::Value moved = ops::transpose(builder, x, order);
  const ir::Shape& shape = moved->type.shape;
  return ops::reshape(builder, moved, {shape[0], sym::product(std::span(shape).subspan(1))});
}

ir::Value filled(ir::Builder& builder, int64_t value, const ir::Value& like) {
  return ops::broadcastTo(builder, ops::integerScalar(DType::I64, value), like->type.shape);
}

/// The vector whose element order[i] is values[i].
ir::Value unsort(ir::Builder& builder, const ir::Value& values, const ir::Value& order) {
  return ops::scatterElements(builder, filled(builder, 0, order), order, values, 0);
}

ir::Values unique(Context& context) {
  ir::Builder& builder = context.builder;
  const auto [x, axis] = alongAxisOrFlat(context);
  const ir::Value rows = rowsAlong(builder, x, axis);
  const ir::Value order = builder.add(ops::kSortRows, {rows});
  const ir::Value startsRun = builder.add(ops::kStartsRun, {ops::gather(builder, rows, order, 0)});
  const ir::Value runsSoFar = ops::scan(builder, ops::kCumSum, ops::cast(builder, startsRun, DType::I64), 0);

  ir::Value firsts = ops::gather(builder, order, ops::truePositions(builder, startsRun), 0);
  ir::Value groups = unsort(builder, ops::sub(builder, runsSoFar, ops::integerScalar(DType::I64, 1)), order);
  if (!context.flag("sorted", true)) {
    const sym::Expr count = firsts->type.shape[0];
    const ir::Value byOccurrence = ops::topPositions(builder, firsts, 0, count, false);
    firsts = ops::gather(builder, firsts, byOccurrence, 0);
    groups = ops::gather(builder, unsort(builder, ops::iota(builder, count), byOccurrence), groups, 0);
  }
  const ir::Value counts =
      ops::scatterElements(builder, filled(builder, 0, firsts), groups, filled(builder, 1, groups), 0, "add");
  return {ops::gather(builder, x, firsts, axis), firsts, groups, counts};
}

}  // namespace

Converters selectionConverters() {
  return {
      {"Compress", compress},
      {"NonZero", nonZero},
      {"TopK", topK},
      {"Unique", unique},
  };
}

}  // namespace kiln::frontend::onnx
