#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/converters/microsoft/forms.h"
#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/quantization/quantize.h"

namespace kiln::frontend::onnx::microsoft {
namespace {

ir::Value matMulIntegerToFloat(Context& context) {
  const ir::Value product = productOfBytes(context, {context[0], context[2], context.optional(4)},
                                           {context[1], context[3], context.optional(5)});
  return ops::cast(context.builder, plusInput(context, product, 6), context[2]->type.dtype);
}

ir::Value dynamicQuantizeMatMul(Context& context) {
  const ir::Values a = context.convertAs("DynamicQuantizeLinear", {context[0]});
  return plusInput(
      context, productOfBytes(context, {a[0], a[1], a[2]}, {context[1], context[2], context.optional(3)}), 4);
}

ir::Value matMulInteger16(Context& context) {
  const bool isEitherSigned = isSigned(context[0]->type.dtype) || isSigned(context[1]->type.dtype);
  const DType dtype = isEitherSigned ? DType::I32 : DType::U32;
  const ir::Value a = ops::cast(context.builder, context[0], dtype);
  const ir::Value b = ops::cast(context.builder, context[1], dtype);
  return context.builder.add(ops::kMatMul, alignFactors(context, a, b));
}

ir::Value quantizedGemm(Context& context) {
  ir::Builder& builder = context.builder;
  const auto matrix = [&](size_t slot, std::string_view flag) {
    return context.flag(flag) ? ops::transpose(builder, context.ofRank(slot, 2), {1, 0})
                              : context.ofRank(slot, 2);
  };
  const ir::Values factors{matrix(0, "transA"), matrix(3, "transB"), context.optional(2),
                           context.optional(5)};
  const ir::Value sums =
      ops::cast(builder, plusInput(context, context.convertAs("MatMulInteger", factors)[0], 6), DType::F32);
  const ir::Value left =
      ops::mul(builder, ops::scalar(DType::F32, context.real("alpha", 1)), context.scalar(1));
  const ir::Value scale = ops::mul(builder, left, context[4]);
  if (!context.has(7) && !context.has(8)) return ops::mul(builder, sums, scale);
  const ir::Value steps = ops::mul(builder, sums, ops::div(builder, scale, context.scalar(7)));
  return builder.add(ops::kQuantize, {steps, ops::scalar(DType::F32, 1), context.scalar(8)});
}

}  // namespace

Converters integerProductConverters() {
  return {
      {"DynamicQuantizeMatMul", taking(5, {}, dynamicQuantizeMatMul)},
      {"MatMulInteger16", taking(2, {}, matMulInteger16)},
      {"MatMulIntegerToFloat", taking(7, {}, matMulIntegerToFloat)},
      {"QGemm", taking(9, {"alpha", "transA", "transB"}, quantizedGemm)},
  };
}

}  // namespace kiln::frontend::onnx::microsoft
