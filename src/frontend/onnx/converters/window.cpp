#include "frontend/onnx/operators.h"
#include "frontend/onnx/window_attributes.h"
#include "ops/common/constants.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"
#include "ops/windows/conv.h"
#include "ops/windows/pool.h"

namespace kiln::frontend::onnx {
namespace {

ir::Value conv(Context& context) {
  const ops::Window window = windowOf(context, context[0]->type.shape, tapsOf(context[0], context[1]));
  return ops::conv(context.builder, context[0], context[1], context.optional(2), window,
                   context.integer("group", 1));
}

ir::Value convTranspose(Context& context) {
  const ir::Value& x = context[0];
  const sym::Exprs taps = tapsOf(x, context[1]);
  ops::Window window = explicitWindow(context, taps.size());
  const std::string_view mode =
      context.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  const ir::Integers extra = context.integers("output_padding", ir::Integers(taps.size()));
  ir::Integers wanted = context.integers("output_shape");
  if (wanted.size() == taps.size() + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (extra.size() != taps.size() || (!wanted.empty() && wanted.size() != taps.size())) {
    throw ModelError("needs output_padding and output_shape for {} spatial axes", taps.size());
  }
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    if (mode == "VALID") window.padsBefore[axis] = window.padsAfter[axis] = 0;
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const sym::Expr& size = x->type.shape[axis + 2];
      const sym::Expr full = (size - 1) * window.strides[axis] + window.span(axis, taps[axis]) + extra[axis];
      const sym::Expr total = full - (wanted.empty() ? size * window.strides[axis] : wanted[axis]);
      // A result larger than the full one grows at its end.
      window.padsBefore[axis] = sym::floorDiv(sym::max(total, 0) + (mode == "SAME_UPPER" ? 0 : 1), 2);
      window.padsAfter[axis] = total - window.padsBefore[axis];
    }
    window.padsAfter[axis] = window.padsAfter[axis] - extra[axis];
  }
  return ops::convTranspose(context.builder, x, context[1], context.optional(2), window,
                            context.integer("group", 1));
}

ir::Values causalConv(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Type& type = context.ofRank(0, 3)->type;
  const auto channels = context.ofRank(1, 3)->type.shape[0].constant();
  if (!channels) throw ModelError("needs a fixed number of channels, not {}", context[1]->type.shape[0]);
  const ops::Window window{.strides = {1}, .dilations = {context.integer("dilation", 1)}};
  const sym::Expr kept = window.span(0, context[1]->type.shape[2]) - 1;
  const ir::Value past = ops::broadcastTo(builder, context.has(3) ? context[3] : ops::scalar(type.dtype, 0),
                                          {type.shape[0], type.shape[1], kept});
  const ir::Value joined = ops::concat(builder, {past, context[0]}, 2);
  const ir::Value present = ops::sliceAxis(builder, joined, 2, type.shape[2], kept);
  if (type.shape[2] == 0) return {context[0], present};

  const auto widen = [&](const ir::Value& x) {
    return x ? ops::cast(builder, x, ops::workingType(type.dtype)) : x;
  };
  const ir::Values operands{widen(joined), widen(context[1]), widen(context.optional(2))};
  ir::Value y = ops::conv(builder, operands[0], operands[1], operands[2], window, *channels);
  if (context.choice("activation", {"none", "silu", "swish"}) != "none")
    y = ops::mul(builder, y, builder.add(ops::kSigmoid, {y}));
  return {ops::cast(builder, y, type.dtype), present};
}

ops::Pooling poolingOf(const Context& context) {
  const ir::Integers& kernel = context.attribute("kernel_shape").integers;
  // With SAME padding the size of the result is fixed, whichever way it would be rounded.
  const bool ceilMode = context.flag("ceil_mode") && !context.text("auto_pad", "").starts_with("SAME");
  return {kernel, windowOf(context, context[0]->type.shape, {kernel.begin(), kernel.end()}), ceilMode};
}

/// Turns row-major positions in `shape` into those with the spatial axes in column-major order.
ir::Value toColumnMajor(ir::Builder& builder, ir::Value positions, const ir::Shape& shape) {
  ir::Value reversed = ops::integerScalar(DType::I64, 0);
  for (size_t axis = shape.size(); axis-- > 2;) {
    const ir::Value size = ops::sizes(builder, {shape[axis]}, {});
    const ir::Value shifted = ops::mul(builder, reversed, size);
    reversed = ops::add(builder, shifted, builder.add(ops::kRem, {positions, size}));
    positions = ops::div(builder, positions, size);
  }
  const ir::Value plane = ops::sizes(builder, {sym::product(std::span(shape).subspan(2))}, {});
  return ops::add(builder, ops::mul(builder, positions, plane), reversed);
}

ir::Values maxPool(Context& context) {
  const ops::Pooling pooling = poolingOf(context);
  const ir::Value maxima = ops::maxPool(context.builder, context[0], pooling);
  if (!context.wants(1)) return {maxima};
  const ir::Value positions = ops::maxPoolIndices(context.builder, context[0], maxima, pooling);
  return {maxima, context.flag("storage_order")
                      ? toColumnMajor(context.builder, positions, context[0]->type.shape)
                      : positions};
}

ir::Value averagePool(Context& context) {
  return ops::avgPool(context.builder, context[0], poolingOf(context), context.flag("count_include_pad"));
}

ir::Value overSpace(Context& context, const ir::Op& reduction, const ir::Value& x) {
  return ops::reduce(context.builder, reduction, x,
                     ir::axisRange(2, context.ofRankAtLeast(0, 2)->type.rank()), true);
}

ir::Value lpNorm(Context& context, const std::function<ir::Value(const ir::Value&)>& sum) {
  ir::Builder& builder = context.builder;
  const auto order = static_cast<double>(context.integer("p", 2));
  const DType dtype = ops::workingType(context[0]->type.dtype);
  const ir::Value sizes = builder.add(ops::kAbs, {ops::cast(builder, context[0], dtype)});
  const ir::Value total = sum(builder.add(ops::kPow, {sizes, ops::scalar(dtype, order)}));
  return ops::cast(builder, builder.add(ops::kPow, {total, ops::scalar(dtype, 1 / order)}),
                   context[0]->type.dtype);
}

ir::Value lpPool(Context& context) {
  return lpNorm(context,
                [&](const ir::Value& x) { return ops::sumPool(context.builder, x, poolingOf(context)); });
}

ir::Value globalLpPool(Context& context) {
  return lpNorm(context, [&](const ir::Value& x) { return overSpace(context, ops::kReduceSum, x); });
}

Converter globalPool(const ir::Op& reduction) {
  return [&reduction](Context& context) { return overSpace(context, reduction, context[0]); };
}

}  // namespace

Converters windowConverters() {
  return {
      {"AveragePool", averagePool},
      {"CausalConvWithState", causalConv},
      {"Conv", conv},
      {"ConvTranspose", convTranspose},
      {"GlobalAveragePool", globalPool(ops::kReduceMean)},
      {"GlobalLpPool", globalLpPool},
      {"GlobalMaxPool", globalPool(ops::kReduceMax)},
      {"LpPool", lpPool},
      {"MaxPool", maxPool},
  };
}

}  // namespace kiln::frontend::onnx
