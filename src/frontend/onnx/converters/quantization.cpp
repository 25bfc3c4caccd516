#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/narrow_types.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/window_attributes.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "ops/quantization/centered_products.h"
#include "ops/quantization/packed_blocks.h"
#include "ops/quantization/quantize.h"
#include "ops/reductions/reduce.h"

namespace kiln::frontend::onnx {
namespace {

/// One value, or one for each position along `axis` of a shape, in a form that broadcasts to that shape.
ir::Value along(Context& context, const ir::Value& parameter, const ir::Shape& shape, int64_t axis) {
  if (parameter->type.elementCount() == 1) return ops::reshape(context.builder, parameter, {});
  axis = ir::normalizeAxis(axis, std::ssize(shape));
  context.requireEqual(parameter->type.elementCount(), shape[axis],
                       "has {} scales or zero points for an axis of size {}");
  ir::Shape column(shape.size() - axis, 1);
  column.front() = shape[axis];
  return ops::reshape(context.builder, parameter, column);
}

/// A scale or a zero point of the first input, which may be per tensor, per axis or per block.
ir::Value parameterOf(Context& context, size_t slot) {
  const ir::Shape& shape = context[0]->type.shape;
  const int64_t block = context.integer("block_size", 0);
  if (block == 0 || context[slot]->type.elementCount() == 1)
    return along(context, context[slot], shape, context.integer("axis", 1));
  if (block < 0) throw ModelError("needs a positive block size, not {}", block);
  const int64_t axis = context.axis(std::ssize(shape), 1);
  const ir::Value& blocks = context.ofRank(slot, std::ssize(shape));
  context.requireEqual(blocks->type.shape[axis], sym::ceilDiv(shape[axis], block),
                       "has {} scales or zero points for {} blocks");
  return ops::broadcastTo(context.builder, ops::repeatEach(context.builder, blocks, axis, block, shape[axis]),
                          shape);
}

/// An attribute that names a dtype, where 0 stands for none.
DType dtypeOr(const Context& context, std::string_view name, DType fallback) {
  return context.integer(name, 0) == 0 ? fallback : context.dtype(name);
}

ir::Value quantizeLinear(Context& context) {
  ir::Builder& builder = context.builder;
  const DType dtype = dtypeOr(context, "output_dtype", context.has(2) ? context[2]->type.dtype : DType::U8);
  const ir::Value zero = context.has(2) ? parameterOf(context, 2) : ops::scalar(dtype, 0);
  if (zero->type.dtype != dtype)
    throw ModelError("has a zero point of {} for a result of {}", shortName(zero->type.dtype),
                     shortName(dtype));
  const DType scales = context[1]->type.dtype;
  const DType precision = dtypeOr(context, "precision", isFloat(scales) ? scales : DType::F64);
  return builder.add(ops::kQuantize, {ops::cast(builder, context[0], precision),
                                      ops::cast(builder, parameterOf(context, 1), precision), zero});
}

ir::Value dequantizeLinear(Context& context) {
  const ir::Value zero = context.has(2) ? parameterOf(context, 2) : ops::scalar(context[0]->type.dtype, 0);
  const ir::Value y = dequantizeAny(context.builder, context[0], parameterOf(context, 1), zero);
  return ops::cast(context.builder, y, dtypeOr(context, "output_dtype", context[1]->type.dtype));
}

ir::Value dequantizePacked(Context& context) {
  const ir::Integers& shape = context.attribute("shape").integers;
  const ir::Value y =
      ops::decodeBlocks(context.builder, context[0], context.text("format"), {shape.begin(), shape.end()});
  return ops::cast(context.builder, y, context.dtype("output_dtype", DType::F32));
}

/// The least or the greatest element. It reads them where they lie, and a row at a time, which threads can
/// share.
ir::Value extremeOf(ir::Builder& builder, const ir::Op& reduction, ir::Value x) {
  for (const ir::Node* view = builder.producer(x);
       view != nullptr && (view->is(ops::kReshape) || view->is(ops::kTranspose));
       view = builder.producer(x)) {
    x = view->inputs[0];
  }
  if (const int64_t rank = x->type.rank(); rank > 1) {
    ir::Integers inRow = ir::axisRange(1, rank);
    std::erase(inRow, rank - 2);
    x = ops::reduce(builder, reduction, x, inRow, false);
  }
  return ops::reduce(builder, reduction, x, ir::axisRange(0, x->type.rank()), false);
}

ir::Values dynamicQuantizeLinear(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value& x = context[0];
  const auto number = [&](double value) { return ops::scalar(x->type.dtype, value); };
  const ir::Value lowest = ops::minimum(builder, extremeOf(builder, ops::kReduceMin, x), number(0));
  const ir::Value highest = ops::maximum(builder, extremeOf(builder, ops::kReduceMax, x), number(0));
  const ir::Value step = ops::div(builder, ops::sub(builder, highest, lowest), number(UINT8_MAX));
  const ir::Value scale = ops::select(builder, ops::equal(builder, highest, lowest), number(1), step);
  const ir::Value zero =
      builder.add(ops::kQuantize, {builder.add(ops::kNeg, {lowest}), scale, ops::scalar(DType::U8, 0)});
  return {builder.add(ops::kQuantize, {x, scale, zero}), scale, zero};
}

/// The zero point may be null.
ops::Quantized operand(const ir::Value& x, const ir::Value& zero) {
  return {x, zero ? zero : ops::scalar(x->type.dtype, 0)};
}

/// The slots of a quantised operand and of its zero point.
struct Slots {
  size_t data;
  size_t zero;
};

ir::Value integerConv(Context& context, Slots data, Slots filter, const ir::Value& bias) {
  ir::Builder& builder = context.builder;
  const ir::Value& x = context[data.data];
  const ir::Value& weights = context[filter.data];
  const ops::Window window = windowOf(context, x->type.shape, tapsOf(x, weights));
  const ops::Quantized left = operand(x, context.has(data.zero) ? context.scalar(data.zero) : nullptr);
  const ir::Value zero =
      context.has(filter.zero) ? along(context, context[filter.zero], weights->type.shape, 0) : nullptr;
  const ir::Value sums =
      ops::centeredConv(builder, left, operand(weights, zero), window, context.integer("group", 1));
  return bias ? ops::add(builder, sums, along(context, bias, sums->type.shape, 1)) : sums;
}

/// A scale or a zero point of a matrix product's operand, or null. A vector goes along `axis`.
ir::Value matrixParameter(Context& context, size_t slot, size_t operand, int64_t axis) {
  if (!context.has(slot) || context[slot]->type.rank() > 1) return context.optional(slot);
  return along(context, context[slot], context[operand]->type.shape, axis);
}

ir::Value integerMatMul(Context& context, Slots a, Slots b) {
  const ir::Values factors = alignFactors(context, context[a.data], context[b.data]);
  const ops::Quantized left = operand(factors[0], matrixParameter(context, a.zero, a.data, -2));
  return ops::centeredMatMul(context.builder, left,
                             operand(factors[1], matrixParameter(context, b.zero, b.data, -1)));
}

/// Quantises sums of products by inputs 6 and 7, given the scales of the two factors.
ir::Value requantize(Context& context, const ir::Value& sums, const ir::Value& leftScale,
                     const ir::Value& rightScale) {
  ir::Builder& builder = context.builder;
  const auto single = [&](const ir::Value& x) { return ops::cast(builder, x, DType::F32); };
  const ir::Value product = builder.add(ops::kMul, {single(leftScale), single(rightScale)});
  const ir::Value factor = ops::div(builder, product, single(context.scalar(6)));
  return builder.add(ops::kQuantize, {ops::mul(builder, single(sums), factor), ops::scalar(DType::F32, 1),
                                      context.scalar(7)});
}

ir::Value convInteger(Context& context) { return integerConv(context, {0, 2}, {1, 3}, nullptr); }
ir::Value matMulInteger(Context& context) { return integerMatMul(context, {0, 2}, {1, 3}); }

ir::Value qLinearConv(Context& context) {
  const ir::Value sums = integerConv(context, {0, 2}, {3, 5}, context.optional(8));
  const ir::Value dataScale = context.scalar(1);
  return requantize(context, sums, dataScale, along(context, context[4], sums->type.shape, 1));
}

ir::Value qLinearMatMul(Context& context) {
  if (!context.has(1) || !context.has(4)) throw ModelError("lacks a scale");
  const ir::Value sums = integerMatMul(context, {0, 2}, {3, 5});
  const ir::Value leftScale = matrixParameter(context, 1, 0, -2);
  return requantize(context, sums, leftScale, matrixParameter(context, 4, 3, -1));
}

}  // namespace

Converters quantizationConverters() {
  return {
      {"ConvInteger", convInteger},           {"DequantizeLinear", dequantizeLinear},
      {"DequantizePacked", dequantizePacked}, {"DynamicQuantizeLinear", dynamicQuantizeLinear},
      {"MatMulInteger", matMulInteger},       {"QLinearConv", qLinearConv},
      {"QLinearMatMul", qLinearMatMul},       {"QuantizeLinear", quantizeLinear},
  };
}

}  // namespace kiln::frontend::onnx
