#include "frontend/onnx/operators.h"
#include "frontend/onnx/positions.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"

namespace kiln::frontend::onnx {
namespace {

Tensor constantTensor(const Context& context) {
  if (context.hasAttribute("sparse_value")) return context.tensor("sparse_value");
  if (context.hasAttribute("value_int"))
    return Tensor::fromIntegers(DType::I64, {}, ir::Integers{context.integer("value_int")});
  if (context.hasAttribute("value_ints")) return *integerVector(context.integers("value_ints"))->constant;
  if (context.hasAttribute("value_float"))
    return Tensor::fromFloats(DType::F32, {}, std::vector{context.real("value_float")});
  if (context.hasAttribute("value_floats")) {
    const std::vector<double> values = context.reals("value_floats");
    return Tensor::fromFloats(DType::F32, {std::ssize(values)}, values);
  }
  if (context.hasAttribute("value_string") || context.hasAttribute("value_strings")) {
    throw ModelError("has the element type string, which is not supported");
  }
  return context.tensor("value");
}

ir::Value constantOfShape(Context& context) {
  const ir::Value value =
      context.hasAttribute("value") ? ir::makeConstant(context.tensor("value")) : ops::scalar(DType::F32, 0);
  return ops::broadcastTo(context.builder, ops::reshape(context.builder, value, {}),
                          context.sizes(context[0]));
}

/// ceil(distance / step), or 0 where that is negative. Integers never pass through a float.
ir::Value stepCount(ir::Builder& builder, const ir::Value& distance, const ir::Value& step) {
  const ir::Value zero = ops::scalar(step->type.dtype, 0);
  if (isFloat(step->type.dtype))
    return ops::maximum(builder, builder.add(ops::kCeil, {ops::div(builder, distance, step)}), zero);
  const ir::Value stride = builder.add(ops::kAbs, {step});
  const ir::Value ahead =
      ops::maximum(builder, ops::mul(builder, distance, builder.add(ops::kSign, {step})), zero);
  return ops::div(builder, ops::add(builder, ahead, ops::sub(builder, stride, ops::scalar(DType::I64, 1))),
                  stride);
}

ir::Value range(Context& context) {
  ir::Builder& builder = context.builder;
  const DType dtype = context[0]->type.dtype;
  if (ops::soleElement(context[2]) == 0.0) throw ModelError("has a step of 0");
  const DType working = isFloat(dtype) ? ops::workingType(dtype) : DType::I64;
  const auto operand = [&](size_t slot) { return ops::cast(builder, context.scalar(slot), working); };
  const ir::Value start = operand(0);
  const ir::Value step = operand(2);
  const sym::Expr count = context.size(stepCount(builder, ops::sub(builder, operand(1), start), step));
  ir::Value values = ops::cast(builder, ops::iota(builder, count), working);
  if (ops::soleElement(step) != 1.0) values = ops::mul(builder, values, step);
  if (ops::soleElement(start) != 0.0) values = ops::add(builder, values, start);
  return ops::cast(builder, values, dtype);
}

/// Column minus row, over the last two axes.
ir::Value diagonals(ir::Builder& builder, const ir::Type& type) {
  const ir::Value rows = positionsAlong(builder, type.shape, type.rank() - 2);
  return ops::sub(builder, positionsAlong(builder, type.shape, type.rank() - 1), rows);
}

ir::Value eyeLike(Context& context) {
  const ir::Type& type = context.ofRank(0, 2)->type;
  const ir::Value diagonal = ops::integerScalar(DType::I64, context.integer("k", 0));
  const ir::Value ones = ops::equal(context.builder, diagonals(context.builder, type), diagonal);
  return ops::cast(context.builder, ones, context.dtype("dtype", type.dtype));
}

ir::Value trilu(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value& x = context.ofRankAtLeast(0, 2);
  const ir::Value limit = context.has(1) ? context.scalar(1) : ops::integerScalar(DType::I64, 0);
  const ir::Value diagonal = diagonals(builder, x->type);
  const ir::Value kept = context.flag("upper", true) ? ops::lessEqual(builder, limit, diagonal)
                                                     : ops::lessEqual(builder, diagonal, limit);
  return ops::select(builder, kept, x, ops::scalar(x->type.dtype, 0));
}

ir::Value oneHot(Context& context) {
  ir::Builder& builder = context.builder;
  const int64_t axis = context.axis(context[0]->type.rank() + 1, -1);
  const sym::Expr depth = context.size(context[1]);
  ir::Value indices = ops::unsqueeze(builder, ops::cast(builder, context[0], DType::I64), {axis});
  if (context.opset >= 11) {
    const ir::Value isNegative = ops::less(builder, indices, ops::integerScalar(DType::I64, 0));
    indices = ops::select(builder, isNegative, ops::add(builder, indices, ops::sizes(builder, {depth}, {})),
                          indices);
  }
  ir::Shape shape = indices->type.shape;
  shape[axis] = depth;
  const ir::Value isHot = ops::equal(builder, indices, positionsAlong(builder, shape, axis));
  const ir::Value values = ops::reshape(builder, context[2], {2});
  const ir::Value on = ops::sliceAxis(builder, values, 0, 1, 1);
  return ops::select(builder, isHot, on, ops::sliceAxis(builder, values, 0, 0, 1));
}

}  // namespace

Converters creationConverters() {
  return {
      {"Constant", [](Context& context) { return ir::makeConstant(constantTensor(context)); }},
      {"ConstantOfShape", constantOfShape},
      {"EyeLike", eyeLike},
      {"OneHot", oneHot},
      {"Range", range},
      {"Trilu", trilu},
  };
}

}  // namespace kiln::frontend::onnx
