#include "ops/elementwise/activation.h"

#include <numbers>

#include "ops/common/broadcast.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/floats.h"
#include "ops/gradients/backward.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;

namespace {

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
  const auto [axes, operands] = broadcastOperands(call);
  return {axes, positivePart(operands[0])};
}

Compute parametricRelu(Call& call) {
  const auto [axes, operands] = broadcastOperands(call);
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

Value ofPRelu(const Backward& b) {
  const Term g = b.g();
  const Term isPositive = b.x() > 0;
  return b.position == 0 ? where(isPositive, g, g * b.x(1)) : exceptWhere(isPositive, g * b.x());
}

Value ofElu(const Backward& b) {
  const double rate = 1 / b.attribute<double>("width");
  const Term isPositive = b.x() > 0;
  // A large x stays out of the exponential, whose infinity would spoil the next derivative.
  const Term curve = (exceptWhere(isPositive, b.x()) * rate).apply(kExp);
  return where(isPositive, b.g(), b.g() * curve * (b.attribute<double>("scale") * rate));
}

Value ofHardSigmoid(const Backward& b) {
  const double slope = b.attribute<double>("slope");
  const Term line = b.x() * slope + b.attribute<double>("offset");
  return onlyWhere((line > 0).apply(kAnd, line < 1), b.g() * slope);
}

Term ofHardSwish(In g, In x, In /*y*/) {
  return exceptWhere(x <= -3, where(x < 3, g * (x * (1.0 / 3) + 0.5), g));
}

Term ofMish(In g, In x, In /*y*/) {
  const Term gate = x.apply(kSoftplus).apply(kTanh);
  return g * (gate + x * x.apply(kSigmoid) * (1 - square(gate)));
}

}  // namespace

const Op kRelu{.name = "relu",
               .doc = "max(x, 0).",
               .operands = {"x"},
               .traits = Trait::Elementwise | Trait::FitsHalves,
               .compute = relu,
               .derivative = byFormula<[](In g, In, In y) { return exceptWhere(y <= 0, g); }>};
const Op kSigmoid{.name = "sigmoid",
                  .doc = "1 / (1 + exp(-x)).",
                  .operands = {"x"},
                  .traits = Trait::Elementwise | Trait::FitsHalves,
                  .compute = activation<sigmoid>,
                  .derivative = byFormula<[](In g, In, In y) { return g * (y * (1 - y)); }>,
                  .onnx = "Sigmoid"};
const Op kSoftplus{.name = "softplus",
                   .doc = "log(1 + exp(x)).",
                   .operands = {"x"},
                   .traits = Trait::Elementwise,
                   .compute = activation<softplus>,
                   .derivative = byFormula<[](In g, In x, In) { return g * x.apply(kSigmoid); }>,
                   .onnx = "Softplus"};
const Op kSoftsign{.name = "softsign",
                   .doc = "x / (1 + abs(x)).",
                   .operands = {"x"},
                   .traits = Trait::Elementwise,
                   .compute = activation<softsign>,
                   .derivative = byFormula<[](In g, In x, In) { return g / square(x.apply(kAbs) + 1); }>,
                   .onnx = "Softsign"};
const Op kMish{.name = "mish",
               .doc = "x * tanh(softplus(x)).",
               .operands = {"x"},
               .traits = Trait::Elementwise | Trait::FitsHalves,
               .compute = activation<mish>,
               .derivative = byFormula<ofMish>,
               .onnx = "Mish"};
const Op kHardSwish{.name = "hard_swish",
                    .doc = "x * clip(x / 6 + 0.5, 0, 1).",
                    .operands = {"x"},
                    .traits = Trait::Elementwise | Trait::FitsHalves,
                    .compute = activation<hardSwish>,
                    .derivative = byFormula<ofHardSwish>,
                    .onnx = "HardSwish"};
const Op kGelu{.name = "gelu",
               .doc = "x times the normal distribution function of x.",
               .operands = {"x"},
               .traits = Trait::Elementwise | Trait::FitsHalves,
               .compute = activation<gelu>,
               .onnx = "Gelu"};
const Op kGeluTanh{.name = "gelu_tanh",
                   .doc = "The approximation of gelu by tanh.",
                   .operands = {"x"},
                   .traits = Trait::Elementwise | Trait::FitsHalves,
                   .compute = activation<geluTanh>};
const Op kPRelu{.name = "prelu",
                .doc = "a where it is not negative, and a * b elsewhere. With a number, a leaky relu.",
                .operands = {"a", "b"},
                .traits = Trait::Elementwise | Trait::FitsHalves,
                .compute = parametricRelu,
                .derivative = ofPRelu};
const Op kElu{.name = "elu",
              .doc = "x where it is positive, and scale * (exp(x / width) - 1) elsewhere.",
              .operands = {"x"},
              .attributes = {{"scale", Takes::Real, 1.0}, {"width", Takes::Real, 1.0}},
              .traits = Trait::Elementwise | Trait::FitsHalves,
              .compute = defineElu,
              .derivative = ofElu};
const Op kHardSigmoid{.name = "hard_sigmoid",
                      .doc = "clip(slope * x + offset, 0, 1).",
                      .operands = {"x"},
                      .attributes = {{"slope", Takes::Real, 1.0 / 6}, {"offset", Takes::Real, 0.5}},
                      .traits = Trait::Elementwise | Trait::FitsHalves,
                      .compute = defineHardSigmoid,
                      .derivative = ofHardSigmoid};

extern const Family kActivations{"Activations",
                                 {&kRelu, &kSigmoid, &kSoftplus, &kSoftsign, &kMish, &kHardSwish, &kGelu,
                                  &kGeluTanh, &kPRelu, &kElu, &kHardSigmoid}};

Value elu(Builder& builder, const Value& x, double scale, double width) {
  return builder.add(kElu, {x}, {{"scale", scale}, {"width", width}});
}

Value hardSigmoid(Builder& builder, const Value& x, double slope, double offset) {
  return builder.add(kHardSigmoid, {x}, {{"slope", slope}, {"offset", offset}});
}

}  // namespace kiln::ops
