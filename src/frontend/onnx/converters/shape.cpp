#include <algorithm>

#include "frontend/onnx/axis_list.h"
#include "frontend/onnx/batch_change.h"
#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/model_reader.h"
#include "frontend/onnx/operators.h"
#include "ops/concat.h"
#include "ops/constants.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace kiln::frontend::onnx {
namespace {

ir::Value shapeOf(Context& context) {
  const ir::Shape& shape = context[0]->type.shape;
  const int64_t rank = std::ssize(shape);
  const auto position = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position(context.integer("start", 0));
  const int64_t end = std::max(start, position(context.integer("end", rank)));
  return ops::sizes(context.builder, {shape.begin() + start, shape.begin() + end}, {end - start});
}

ir::Value sizeOf(Context& context) {
  return ops::sizes(context.builder, {context[0]->type.elementCount()}, {});
}

/// Gives 0 and -1 their meaning at run time, in a target that is not known before.
ir::Value resolveAtRunTime(Context& context, const ir::Type& from, ir::Value target, int64_t rank) {
  ir::Builder& builder = context.builder;
  const auto replace = [&](int64_t special, const ir::Value& size) {
    return ops::select(builder, ops::equal(builder, target, ops::integerScalar(DType::I64, special)), size,
                       target);
  };
  ir::Shape copied = from.shape;
  copied.resize(rank);
  if (!context.flag("allowzero")) target = replace(0, ops::sizes(builder, copied, {rank}));
  const ir::Value others =
      ops::reduce(builder, ops::kReduceProd, replace(-1, ops::integerScalar(DType::I64, 1)), {0}, false);
  return replace(-1, ops::div(builder, ops::sizes(builder, {from.elementCount()}, {}), others));
}

ir::Shape resolveTarget(Context& context, const ir::Type& from, ir::Shape target) {
  for (int64_t axis = 0; axis < std::ssize(target); ++axis) {
    if (target[axis] != 0 || context.flag("allowzero")) continue;
    if (axis >= from.rank())
      throw ModelError("copies axis {} of {}, which has no such axis", axis, from.toString());
    target[axis] = from.shape[axis];
  }
  if (std::ranges::count(target, -1) > 1)
    throw ModelError("has more than one -1 in the shape {}", sym::toString(target));
  target = reshapeOverBatch(context, from.shape, target);
  if (const auto inferred = std::ranges::find(target, -1); inferred != target.end()) {
    *inferred = sym::floorDiv(from.elementCount(), -sym::product(target));
  }
  return target;
}

ir::Value reshape(Context& context) {
  const ir::Value& x = context[0];
  const ir::Value target = ops::cast(context.builder, context.ofRank(1, 1), DType::I64);
  const int64_t rank = target->type.shape[0].constant().value_or(0);
  if (rank > int64_t{kMaxRank}) throw ModelError("gives {} axes, and the limit is {}", rank, kMaxRank);
  bool isKnown = true;
  for (int64_t axis = 0; axis < rank; ++axis) isKnown = isKnown && context.builder.knownElement(target, axis);
  const ir::Shape shape = isKnown
                              ? resolveTarget(context, x->type, context.sizes(target, {-1, sym::kMaxSize}))
                              : context.sizes(resolveAtRunTime(context, x->type, target, rank));
  return ops::reshape(context.builder, x, shape);
}

ir::Value flatten(Context& context) {
  const ir::Value& x = context[0];
  const int64_t rank = x->type.rank();
  const int64_t axis = context.integer("axis", 1) == rank ? rank : context.axis(rank, 1);
  const std::span shape(x->type.shape);
  return ops::reshape(context.builder, x,
                      {sym::product(shape.first(axis)), sym::product(shape.subspan(axis))});
}

ir::Value squeezeAll(Context& context, const ir::Value& x) {
  ir::Shape shape;
  for (const sym::Expr& size : x->type.shape) {
    if (size == 1) continue;
    context.require(
        sym::max(size - 1, 1 - size) - 1,
        "has no axes and meets a size that is 1 only at run time, so the rank of its result cannot be known");
    shape.push_back(size);
  }
  return ops::reshape(context.builder, x, shape);
}

ir::Value squeeze(Context& context) {
  const ir::Value& x = context[0];
  const AxisList axes(context, context.listOperand("axes", 1), x->type.rank());
  if (axes.size() == 0) return squeezeAll(context, x);
  if (const auto constants = axes.constants()) return ops::squeeze(context.builder, x, *constants);
  return ops::reshape(context.builder, x, axes.removeFrom(x->type.shape));
}

ir::Value unsqueeze(Context& context) {
  const ir::Value& x = context[0];
  const ir::Value operand = context.hasAttribute("axes") ? context.listOperand("axes", 1) : context[1];
  const AxisList axes(context, operand, x->type.rank() + operand->type.elementCount().constant().value_or(0));
  if (const auto constants = axes.constants()) return ops::unsqueeze(context.builder, x, *constants);
  return ops::reshape(context.builder, x, axes.insertInto(x->type.shape));
}

}  // namespace

Converters shapeConverters() {
  return {
      {"Expand", [](Context& context) { return expand(context, context[0], context.sizes(context[1])); }},
      {"Flatten", flatten},
      {"Identity", [](Context& context) { return context.data(); }},
      {"Reshape", reshape},
      {"Shape", shapeOf},
      {"Size", sizeOf},
      {"Squeeze", squeeze},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace kiln::frontend::onnx
