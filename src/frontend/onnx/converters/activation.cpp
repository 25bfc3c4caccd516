#include "ops/elementwise/activation.h"

#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/operators.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"

namespace kiln::frontend::onnx {
namespace {

using Formula = ir::Value (*)(Context&, const ir::Value&);

Converter plain(const ir::Op& op) {
  return [&op](Context& context) { return context.builder.add(op, {context[0]}); };
}

/// A formula of several steps, which a 16-bit float takes in float32.
Converter widened(Formula formula) {
  return [formula](Context& context) {
    const DType dtype = context[0]->type.dtype;
    const ir::Value x = ops::cast(context.builder, context[0], ops::workingType(dtype));
    return ops::cast(context.builder, formula(context, x), dtype);
  };
}

ir::Value times(Context& context, const ir::Value& x, double factor) {
  return factor == 1 ? x : ops::mul(context.builder, x, ops::scalar(x->type.dtype, factor));
}

ir::Value gelu(Context& context, const ir::Value& x) {
  const bool exact = context.choice("approximate", {"none", "tanh"}) == "none";
  return context.builder.add(exact ? ops::kGelu : ops::kGeluTanh, {x});
}

ir::Value swish(Context& context, const ir::Value& x) {
  return ops::mul(context.builder, x,
                  context.builder.add(ops::kSigmoid, {times(context, x, context.real("alpha", 1))}));
}

template <Formula Gate>
ir::Value gated(Context& context, const ir::Value& x) {
  return ops::mul(context.builder, Gate(context, x), ops::cast(context.builder, context[1], x->type.dtype));
}

ir::Value selu(Context& context, const ir::Value& x) {
  const ir::Value elu = ops::elu(context.builder, x, context.real("alpha", 1.67326319217681884765625));
  return times(context, elu, context.real("gamma", 1.05070102214813232421875));
}

ir::Value leakyRelu(Context& context, const ir::Value& x) {
  return context.builder.add(ops::kPRelu, {x, ops::scalar(x->type.dtype, context.real("alpha", 0.01F))});
}

ir::Value thresholdedRelu(Context& context, const ir::Value& x) {
  const ir::Value passes =
      ops::greater(context.builder, x, ops::scalar(x->type.dtype, context.real("alpha", 1)));
  return ops::select(context.builder, passes, x, ops::scalar(x->type.dtype, 0));
}

ir::Value shrink(Context& context) {
  ir::Builder& builder = context.builder;
  const DType dtype = context[0]->type.dtype;
  const ir::Value x = ops::cast(builder, context[0], isFloat(dtype) ? ops::workingType(dtype) : DType::F64);
  const auto number = [&](double value) { return ops::scalar(x->type.dtype, value); };
  const double limit = context.real("lambd", 0.5);
  const ir::Value bias = number(context.real("bias", 0));
  const ir::Value upper =
      ops::select(builder, ops::greater(builder, x, number(limit)), ops::sub(builder, x, bias), number(0));
  return ops::cast(
      builder, ops::select(builder, ops::less(builder, x, number(-limit)), ops::add(builder, x, bias), upper),
      dtype);
}

ir::Value elu(Context& context) { return ops::elu(context.builder, context[0], context.real("alpha", 1)); }

ir::Value celu(Context& context) {
  const double alpha = context.real("alpha", 1);
  return ops::elu(context.builder, context[0], alpha, alpha);
}

ir::Value hardSigmoid(Context& context) {
  return ops::hardSigmoid(context.builder, context[0], context.real("alpha", 0.2F),
                          context.real("beta", 0.5));
}

ir::Value prelu(Context& context) {
  if (context.opset < 7 && context[1]->type.elementCount() != 1) {
    throw ModelError("has a slope per channel as in opset {}, and opsets before 7 are not supported",
                     context.opset);
  }
  return context.builder.add(ops::kPRelu,
                             {context[0], stretchTo(context, context[1], context[0]->type.shape)});
}

}  // namespace

Converters activationConverters() {
  return {
      {"Celu", celu},
      {"Elu", elu},
      {"GeGLU", widened(gated<gelu>)},
      {"Gelu", widened(gelu)},
      {"HardSigmoid", hardSigmoid},
      {"HardSwish", plain(ops::kHardSwish)},
      {"LeakyRelu", widened(leakyRelu)},
      {"Mish", plain(ops::kMish)},
      {"PRelu", prelu},
      {"Relu", plain(ops::kRelu)},
      {"Selu", widened(selu)},
      {"Shrink", shrink},
      {"Sigmoid", plain(ops::kSigmoid)},
      {"Softplus", plain(ops::kSoftplus)},
      {"Softsign", plain(ops::kSoftsign)},
      {"SwiGLU", widened(gated<swish>)},
      {"Swish", widened(swish)},
      {"ThresholdedRelu", widened(thresholdedRelu)},
  };
}

}  // namespace kiln::frontend::onnx
