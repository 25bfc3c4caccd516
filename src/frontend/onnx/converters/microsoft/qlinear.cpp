// Operators on bytes. Most become the QDQ form, which fake_quantization_to_integer takes further.

#include "frontend/onnx/converters/microsoft/forms.h"
#include "frontend/onnx/loops.h"
#include "ops/common/constants.h"
#include "ops/quantization/quantize.h"

namespace kiln::frontend::onnx::microsoft {
namespace {

/// Applies `op` with the scale in input `slot` and the zero point after it, which may be omitted.
ir::Value withScale(Context& context, const ir::Op& op, const ir::Value& x, size_t slot, DType bytes) {
  return context.builder.add(op, {x, context.scalar(slot),
                                  context.has(slot + 1) ? context.scalar(slot + 1) : ops::scalar(bytes, 0)});
}

ir::Value dequantizedInput(Context& context, size_t slot) {
  return withScale(context, ops::kDequantize, context[slot], slot + 1, context[slot]->type.dtype);
}

/// Calls `apply` with the channels on the second axis.
ir::Value channelsFirst(Context& context, bool areLast, const ir::Value& x,
                        const std::function<ir::Value(const ir::Value&)>& apply) {
  if (!areLast) return apply(x);
  const int64_t last = context.ofRankAtLeast(0, 3)->type.rank() - 1;
  return moveAxis(context.builder, apply(moveAxis(context.builder, x, last, 1)), 1, last);
}

Converter unaryOnBytes(std::string_view type) {
  return [type](Context& context) {
    return channelsFirst(context, context.flag("channels_last"), context[0], [&](const ir::Value& bytes) {
      const ir::Value x = withScale(context, ops::kDequantize, bytes, 1, bytes->type.dtype);
      const ir::Value y = context.convertAs(type, {x})[0];
      return withScale(context, ops::kQuantize, y, 3, bytes->type.dtype);
    });
  };
}

ir::Value softmaxOnBytes(Context& context) {
  // Its default is the last axis, whatever the opset.
  const Attribute axis{.integers = {context.integer("axis", -1)}};
  const ir::Value y = context.convertAs("Softmax", {dequantizedInput(context, 0)},
                                        AttributeMap{{"axis", &axis}}, context.integer("opset"))[0];
  return withScale(context, ops::kQuantize, y, 3, context[0]->type.dtype);
}

Converter binaryOnBytes(std::string_view type) {
  return [type](Context& context) {
    const ir::Value y =
        context.convertAs(type, {dequantizedInput(context, 0), dequantizedInput(context, 3)})[0];
    return withScale(context, ops::kQuantize, y, 6, context[0]->type.dtype);
  };
}

ir::Value whereOnBytes(Context& context) {
  const ir::Value y =
      context.convertAs("Where", {context[0], dequantizedInput(context, 1), dequantizedInput(context, 4)})[0];
  return withScale(context, ops::kQuantize, y, 7, context[1]->type.dtype);
}

ir::Value concatOnBytes(Context& context) {
  ir::Values parts;
  for (size_t slot = 2; slot < context.data().size(); slot += 3)
    parts.push_back(dequantizedInput(context, slot));
  const DType bytes = context[2]->type.dtype;
  return withScale(context, ops::kQuantize, context.convertAs("Concat", parts)[0], 0, bytes);
}

ir::Value convOnBytes(Context& context) {
  return channelsFirst(context, context.flag("channels_last"), context[0], [&](const ir::Value& x) {
    ir::Values inputs{x};
    for (size_t slot = 1; slot < context.data().size(); ++slot) inputs.push_back(context.optional(slot));
    return context.convertAs("QLinearConv", inputs)[0];
  });
}

ir::Value maxPoolOfPixels(Context& context) {
  return channelsFirst(context, true, context[0],
                       [&](const ir::Value& x) { return context.convertAs("MaxPool", {x})[0]; });
}

Converter linearQuantization(std::string_view type) {
  return [type](Context& context) {
    return context.convertAs(type, {context[0], context[1], context.optional(2)});
  };
}

}  // namespace

Converters qLinearConverters() {
  return {
      {"DequantizeLinear", taking(3, {"axis", "block_size"}, linearQuantization("DequantizeLinear"))},
      {"NhwcMaxPool",
       taking(1, {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"}, maxPoolOfPixels)},
      {"QLinearAdd", taking(8, {}, binaryOnBytes("Add"))},
      {"QLinearAveragePool", taking(5,
                                    {"auto_pad", "ceil_mode", "channels_last", "count_include_pad",
                                     "kernel_shape", "pads", "strides"},
                                    unaryOnBytes("AveragePool"))},
      {"QLinearConcat", taking(SIZE_MAX, {"axis"}, concatOnBytes)},
      {"QLinearConv",
       taking(9, {"auto_pad", "channels_last", "dilations", "group", "kernel_shape", "pads", "strides"},
              convOnBytes)},
      {"QLinearGlobalAveragePool", taking(5, {"channels_last"}, unaryOnBytes("GlobalAveragePool"))},
      {"QLinearLeakyRelu", taking(5, {"alpha"}, unaryOnBytes("LeakyRelu"))},
      {"QLinearMul", taking(8, {}, binaryOnBytes("Mul"))},
      {"QLinearSigmoid", taking(5, {}, unaryOnBytes("Sigmoid"))},
      {"QLinearSoftmax", taking(5, {"axis", "opset"}, softmaxOnBytes)},
      {"QLinearWhere", taking(9, {}, whereOnBytes)},
      {"QuantizeLinear", taking(3, {"axis", "block_size"}, linearQuantization("QuantizeLinear"))},
  };
}

}  // namespace kiln::frontend::onnx::microsoft
