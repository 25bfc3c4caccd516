// Float operators that stand for a few of the default domain, or for one.

#include <algorithm>

#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/converters/microsoft/forms.h"
#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"

namespace kiln::frontend::onnx::microsoft {
namespace {

Converter biased(const ir::Op& activation) {
  return [&activation](Context& context) {
    const ir::Value x = plusInput(context, inWorkingType(context, context[0]), 1);
    return ops::cast(context.builder, context.builder.add(activation, {x}), context[0]->type.dtype);
  };
}

ir::Values quickGelu(Context& context) {
  const Attribute alpha{.reals = {context.real("alpha", 1.702F)}};
  return context.convertAs("Swish", {context[0]}, AttributeMap{{"alpha", &alpha}});
}

ir::Value fusedMatMul(Context& context) {
  ir::Builder& builder = context.builder;
  const auto factor = [&](size_t slot, std::string_view batchFlag, std::string_view flag) {
    ir::Value x = context[slot];
    ir::Integers order = ir::axisRange(0, x->type.rank());
    if (order.size() < 2) return x;
    // The first axis is then that of the rows.
    if (context.flag(batchFlag)) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (context.flag(flag)) std::swap(order.rbegin()[0], order.rbegin()[1]);
    return std::ranges::is_sorted(order) ? x : ops::transpose(builder, x, order);
  };
  const ir::Value a = factor(0, "transBatchA", "transA");
  ir::Value product = builder.add(ops::kMatMul, alignFactors(context, a, factor(1, "transBatchB", "transB")));
  const double alpha = context.real("alpha", 1);
  if (alpha == 1) return product;
  const ir::Value wide = inWorkingType(context, product);
  return ops::cast(builder, ops::mul(builder, wide, ops::scalar(wide->type.dtype, alpha)),
                   product->type.dtype);
}

ir::Values fusedGemm(Context& context) {
  const std::string_view activation = context.choice(
      "activation", {"", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "ParametricSoftplus", "Relu",
                     "ScaledTanh", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  ir::Values product = context.convertAs("Gemm", {context[0], context[1], context.optional(2)});
  if (activation.empty()) return product;
  constexpr std::string_view kPrefix = "activation_";
  AttributeMap parameters;
  for (const auto& [name, value] : context.attributes()) {
    if (name.starts_with(kPrefix)) parameters[name.substr(kPrefix.size())] = value;
  }
  return context.convertAs(activation, product, parameters);
}

ir::Values fusedConv(Context& context) {
  const std::string_view activation = context.choice(
      "activation", {"", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"});
  const ir::Value sum =
      plusInput(context, context.convertAs("Conv", {context[0], context[1], context.optional(2)})[0], 3);
  if (activation.empty()) return {sum};
  std::vector<double> parameters = context.reals("activation_params");
  const size_t needed = activation == "Clip" || activation == "HardSigmoid" ? 2
                        : activation == "LeakyRelu"                         ? 1
                                                                            : 0;
  if (parameters.size() < needed) throw ModelError("needs {} activation_params for {}", needed, activation);
  parameters.resize(2);
  if (activation == "Clip")
    return context.convertAs("Clip", {sum, ops::scalar(sum->type.dtype, parameters[0]),
                                      ops::scalar(sum->type.dtype, parameters[1])});
  const Attribute alpha{.reals = {parameters[0]}};
  const Attribute beta{.reals = {parameters[1]}};
  return context.convertAs(activation, {sum}, AttributeMap{{"alpha", &alpha}, {"beta", &beta}});
}

/// An operator that the default domain has taken over, in opset `version`.
Converter adopted(std::string_view type, int64_t version) {
  return [=](Context& context) {
    ir::Values inputs;
    for (size_t slot = 0; slot < context.data().size(); ++slot) inputs.push_back(context.optional(slot));
    return context.convertAs(type, inputs, {}, version);
  };
}

ir::Values causalConv(Context& context) {
  refuseFlags(context, {"channels_last", "state_channels_last", "state_update_capacity", "state_window"});
  if (context.integer("ndim", 1) != 1)
    throw UnsupportedForm(fmt::format("ndim = {}", context.integer("ndim")));
  return context.convertAs("CausalConvWithState",
                           {context[0], context[1], context.optional(2), context.optional(3)});
}

Outputs linearAttention(Context& context) {
  refuseFlags(context, {"state_window"});
  return adopted("LinearAttention", kNewestOpset)(context);
}

ir::Values expandDims(Context& context) {
  return context.convertAs("Unsqueeze", {context[0], ops::reshape(context.builder, context[1], {1})});
}

ir::Values rangeWithDefaultStep(Context& context) {
  return context.convertAs("Range", {context[0], context[1],
                                     context.has(2) ? context[2] : ops::scalar(context[0]->type.dtype, 1)});
}

}  // namespace

Converters fusedConverters() {
  return {
      {"BiasGelu", taking(2, {}, biased(ops::kGelu))},
      {"CausalConvWithState", taking(4,
                                     {"activation", "channels_last", "dilation", "ndim",
                                      "state_channels_last", "state_update_capacity", "state_window"},
                                     causalConv)},
      {"ExpandDims", taking(2, {}, expandDims)},
      {"FastGelu", taking(2, {}, biased(ops::kGeluTanh))},
      {"FusedConv", taking(4,
                           {"activation", "activation_params", "auto_pad", "dilations", "group",
                            "kernel_shape", "pads", "strides"},
                           fusedConv)},
      {"FusedGemm", taking(3,
                           {"activation", "activation_alpha", "activation_beta", "activation_gamma", "alpha",
                            "beta", "transA", "transB"},
                           fusedGemm)},
      {"FusedMatMul", taking(2, {"alpha", "transA", "transB", "transBatchA", "transBatchB"}, fusedMatMul)},
      {"GatherND", taking(2, {}, adopted("GatherND", 11))},
      {"Gelu", taking(1, {}, biased(ops::kGelu))},
      {"GridSample", taking(2, {"align_corners", "mode", "padding_mode"}, adopted("GridSample", 16))},
      {"LinearAttention",
       taking(6, {"chunk_size", "kv_num_heads", "q_num_heads", "scale", "state_window", "update_rule"},
              linearAttention)},
      {"QuickGelu", taking(1, {"alpha"}, quickGelu)},
      {"Range", taking(3, {}, rangeWithDefaultStep)},
      {"TransposeMatMul", taking(2, {"alpha", "transA", "transB"}, fusedMatMul)},
      {"Trilu", taking(2, {"upper"}, adopted("Trilu", 14))},
  };
}

}  // namespace kiln::frontend::onnx::microsoft
