// The experimental operators that ONNX withdrew in opset 10, and that old files still hold.

#include "frontend/onnx/operators.h"
#include "ops/common/constants.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"

namespace kiln::frontend::onnx {
namespace {

ir::Value timesAttribute(Context& context, const ir::Value& x, std::string_view name,
                         std::optional<double> fallback = {}) {
  return ops::mul(context.builder, x, ops::scalar(x->type.dtype, context.real(name, fallback)));
}

ir::Value scaledInput(Context& context) { return timesAttribute(context, context[0], "scale", 1); }

ir::Value affineInput(Context& context) {
  return ops::add(context.builder, timesAttribute(context, context[0], "alpha", 1),
                  ops::scalar(context[0]->type.dtype, context.real("beta", 0)));
}

/// alpha * function(beta * x)
Converter stretched(const ir::Op& function) {
  return [&function](Context& context) {
    return timesAttribute(
        context, context.builder.add(function, {timesAttribute(context, context[0], "beta")}), "alpha");
  };
}

ir::Value imageScaler(Context& context) {
  const ir::Type& type = context.ofRank(0, 4)->type;
  const std::vector<double> biases = context.reals("bias");
  if (biases.empty()) return scaledInput(context);
  context.requireEqual(std::ssize(biases), type.shape[1], "has {} biases for {} channels");
  return ops::add(context.builder, scaledInput(context),
                  ir::makeConstant(Tensor::fromFloats(type.dtype, {std::ssize(biases), 1, 1}, biases)));
}

ir::Value cropImage(Context& context) {
  ir::Value x = context.ofRank(0, 4);
  const ir::Integers borders = context.integers("border");  // Left, top, right and bottom.
  const ir::Integers sizes = context.integers("scale");
  if (borders.size() != 4 || (!sizes.empty() && sizes.size() != 2))
    throw ModelError("needs four borders, and a scale of two sizes or none");
  for (const int64_t axis : {2, 3}) {
    const sym::Expr before = borders[3 - axis];
    const sym::Expr size = sizes.empty() ? x->type.shape[axis] - before - borders[5 - axis] : sizes[axis - 2];
    x = ops::sliceAxis(context.builder, x, axis, before, size);
  }
  return x;
}

ir::Values dynamicSlice(Context& context) {
  return context.convertAs("Slice", {context[0], context[1], context[2], context.optional(3)});
}

}  // namespace

Converters withdrawnConverters() {
  return {
      {"Affine", affineInput},
      {"Crop", cropImage},
      {"DynamicSlice", dynamicSlice},
      {"ImageScaler", imageScaler},
      {"ParametricSoftplus", stretched(ops::kSoftplus)},
      {"Scale", scaledInput},
      {"ScaledTanh", stretched(ops::kTanh)},
  };
}

}  // namespace kiln::frontend::onnx
