#include "ops/elementwise/activation.h"

#include <numbers>

#include "ops/common/broadcast.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"

namespace kiln::ops {

using namespace ir;

namespace {

template <typename Formula>
Compute mapFloats(Call& call, Formula formula) {
  const auto [axes, operands] = broadcastOperands(call, 1);
  checkFloat(call[0]);
  const DType dtype = operands[0].dtype();
  return {axes, ir::cast(dtype, formula(ir::cast(workingType(dtype), operands[0])))};
}

template <Scalar (*Formula)(const Scalar&)>
Compute activation(Call& call) {
  return mapFloats(call, Formula);
}

Scalar unary(Arithmetic function, const Scalar& x) { return ir::apply(function, {x}); }
Scalar positivePart(const Scalar& x) { return ir::max(x, constant(x.dtype(), 0)); }
Scalar clampToUnit(const Scalar& x) { return ir::min(positivePart(x), constant(x.dtype(), 1)); }

Scalar sigmoid(const Scalar& x) { return constant(x.dtype(), 1) / (unary(Arithmetic::Exp, -x) + 1); }
Scalar softsign(const Scalar& x) { return x / (unary(Arithmetic::Abs, x) + 1); }

Scalar softplus(const Scalar& x) {
  return positivePart(x) + unary(Arithmetic::Log1p, unary(Arithmetic::Exp, -unary(Arithmetic::Abs, x)));
}

Scalar mish(const Scalar& x) { return x * unary(Arithmetic::Tanh, softplus(x)); }
Scalar hardSwish(const Scalar& x) { return x * clampToUnit((x + 3) * (1.0 / 6)); }
Scalar gelu(const Scalar& x) { return x * 0.5 * (unary(Arithmetic::Erf, x * (std::numbers::sqrt2 / 2)) + 1); }

Scalar geluTanh(const Scalar& x) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * 0.5 * (unary(Arithmetic::Tanh, x * kSqrtTwoOverPi * (x * x * 0.044715 + 1)) + 1);
}

Compute relu(Call& call) {
  const auto [axes, operands] = broadcastOperands(call, 1);
  return {axes, positivePart(operands[0])};
}

Compute parametricRelu(Call& call) {
  const auto [axes, operands] = broadcastOperands(call, 2);
  const Scalar& x = operands[0];
  return {axes, ir::select(ir::less(x, constant(x.dtype(), 0)), x * operands[1], x)};
}

Compute defineElu(Call& call) {
  const double scale = call.attributes.get<double>("scale");
  const double width = call.attributes.get<double>("width");
  return mapFloats(call, [&](const Scalar& x) {
    const Scalar curve = unary(Arithmetic::Expm1, width == 1 ? x : x / width) * scale;
    return ir::select(ir::less(constant(x.dtype(), 0), x), x, curve);
  });
}

Compute defineHardSigmoid(Call& call) {
  const double slope = call.attributes.get<double>("slope");
  const double offset = call.attributes.get<double>("offset");
  return mapFloats(call, [&](const Scalar& x) { return clampToUnit(x * slope + offset); });
}

}  // namespace

const Op kRelu{"relu", relu};
const Op kSigmoid{"sigmoid", activation<sigmoid>};
const Op kSoftplus{"softplus", activation<softplus>};
const Op kSoftsign{"softsign", activation<softsign>};
const Op kMish{"mish", activation<mish>};
const Op kHardSwish{"hard_swish", activation<hardSwish>};
const Op kGelu{"gelu", activation<gelu>};
const Op kGeluTanh{"gelu_tanh", activation<geluTanh>};
const Op kPRelu{"prelu", parametricRelu};
const Op kElu{"elu", defineElu};
const Op kHardSigmoid{"hard_sigmoid", defineHardSigmoid};

Value elu(Builder& builder, const Value& x, double scale, double width) {
  return builder.add(kElu, {x}, {{"scale", scale}, {"width", width}});
}

Value hardSigmoid(Builder& builder, const Value& x, double slope, double offset) {
  return builder.add(kHardSigmoid, {x}, {{"slope", slope}, {"offset", offset}});
}

}  // namespace kiln::ops
