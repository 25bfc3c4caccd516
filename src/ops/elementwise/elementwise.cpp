#include "ops/elementwise/elementwise.h"

#include <cmath>

#include "ops/common/broadcast.h"
#include "ops/common/formulas.h"
#include "ops/gradients/backward.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;

namespace {

template <Arithmetic Function>
Compute arithmetic(Call& call) {
  const auto [axes, operands] = broadcastOperands(call);
  return {axes, ir::apply(Function, operands)};
}

/// The operator of an ir::Arithmetic, with its meaning.
template <Arithmetic Function>
Op primitive(std::string_view name, std::string_view doc, Derivative derivative = nullptr,
             Trait traits = Trait::None) {
  return {.name = name,
          .doc = doc,
          .operands = isUnary(Function) ? std::vector<Operand>{"x"} : std::vector<Operand>{"a", "b"},
          .traits = Trait::Elementwise | traits,
          .compute = arithmetic<Function>,
          .derivative = derivative};
}

double shareAtTies(const Attributes& attributes) { return attributes.get<double>("tie_gradient", 0.5); }

template <Arithmetic Function>
Compute extreme(Call& call) {
  const double share = shareAtTies(call.attributes);
  if (!(share >= 0 && share <= 1)) throw ModelError("needs a tie_gradient from 0 to 1, not {}", share);
  return arithmetic<Function>(call);
}

template <Scalar (*Convert)(DType, const Scalar&)>
Compute conversion(Call& call) {
  const auto [axes, operands] = broadcastOperands(call);
  return {axes, Convert(call.attributes.get<DType>("to"), operands[0])};
}

Compute defineCast(Call& call) {
  const int64_t optional = call.attributes.get<int64_t>("optional", 0);
  if (optional != 0 && optional != 1) throw ModelError("needs 0 or 1 as optional, not {}", optional);
  return conversion<ir::cast>(call);
}

Scalar isNegative(const Scalar& x) { return ir::less(x, constant(x.dtype(), 0)); }

Compute floorMod(Call& call) {
  const auto [axes, operands] = broadcastOperands(call);
  const Scalar& divisor = operands[1];
  const Scalar remainder = ir::apply(Arithmetic::Rem, operands);
  const Scalar signsAgree = ir::equal(isNegative(remainder), isNegative(divisor));
  const Scalar isRight = ir::apply(Arithmetic::Or, {isZero(remainder), signsAgree});
  return {axes, ir::select(isRight, remainder, remainder + divisor)};
}

Compute integerPow(Call& call) {
  const auto [axes, operands] = broadcastOperands(call);
  const Scalar& base = operands[0];
  const Scalar& exponent = operands[1];
  if (!isInteger(base.dtype()) || !isInteger(exponent.dtype())) {
    throw ModelError("needs integers, not {} and {}", call[0]->type.toString(), call[1]->type.toString());
  }
  const Scalar one = constant(base.dtype(), 1);
  Scalar power = one;
  Scalar square = base;
  for (int64_t bit = 0; bit < byteSize(exponent.dtype()) * 8; ++bit) {
    const Scalar mask = integerConstant(exponent.dtype(), static_cast<int64_t>(uint64_t{1} << bit));
    power = ir::select(isZero(ir::apply(Arithmetic::And, {exponent, mask})), power, power * square);
    square = square * square;
  }
  const Scalar isUnit = ir::equal(ir::apply(Arithmetic::Abs, {base}), one);
  return {axes,
          ir::select(isNegative(exponent), ir::select(isUnit, power, constant(base.dtype(), 0)), power)};
}

Compute sign(Call& call) {
  const auto [axes, operands] = broadcastOperands(call);
  const Scalar& x = operands[0];
  const Scalar one = constant(x.dtype(), 1);
  const Scalar isPositive = ir::less(constant(x.dtype(), 0), x);
  return {axes, ir::select(isPositive, one, ir::select(isNegative(x), -one, x))};
}

Compute isNan(Call& call) {
  const auto [axes, operands] = broadcastOperands(call);
  return {axes, ir::apply(Arithmetic::Not, {ir::equal(operands[0], operands[0])})};
}

Compute isInf(Call& call) {
  const auto [axes, operands] = broadcastOperands(call);
  const DType dtype = operands[0].dtype();
  if (!isFloat(dtype)) return {axes, constant(DType::Bool, 0)};
  return {axes, ir::equal(ir::apply(Arithmetic::Abs, operands), constant(dtype, INFINITY))};
}

Value flat(const Backward& /*b*/) { return nullptr; }
Value ofExp(const Backward& b) { return b.g() * b.y(); }
Value ofTanh(const Backward& b) { return b.g() * (1 - square(b.y())); }
Value ofSub(const Backward& b) { return b.position == 0 ? b.gradient : b.builder.add(kNeg, {b.gradient}); }
Value ofMul(const Backward& b) { return b.g() * b.x(1 - b.position); }
Value ofDiv(const Backward& b) { return b.position == 0 ? b.g() / b.x(1) : -b.g() * (b.y() / b.x(1)); }

Value ofRemainder(const Backward& b) {
  return b.position == 0 ? b.g() : -b.g() * ((b.x() - b.y()) / b.x(1)).apply(kRound);
}

Value ofPow(const Backward& b) {
  const Term base = b.x(0);
  const Term exponent = b.x(1);
  if (b.position == 1) {
    const Term isFlat = equals(base, 0).apply(kAnd, (exponent < 0).apply(kNot));
    return b.g() * exceptWhere(isFlat, b.y() * base.apply(kLog));
  }
  if (const auto fixed = soleElement(b.node.inputs[1])) {
    return *fixed == 0 ? nullptr : Value(b.g() * (base.apply(kPow, base.number(*fixed - 1)) * *fixed));
  }
  return exceptWhere(equals(exponent, 0), b.g() * (exponent * base.apply(kPow, exponent - 1)));
}

Value ofExtreme(const Backward& b) {
  const Term own = b.x(b.position);
  const Term other = b.x(1 - b.position);
  const double first = shareAtTies(b.node.attributes);
  const double share = b.position == 0 ? first : 1 - first;
  const Term g = b.g();
  const Term atMost = share == 1 ? g : where(equals(own, other), share == 0 ? g.number(0) : g * share, g);
  return exceptWhere(b.node.is(kMax) ? own < other : other < own, atMost);
}

Value ofSelect(const Backward& b) {
  return b.position == 1 ? onlyWhere(b.x(), b.g()) : exceptWhere(b.x(), b.g());
}

}  // namespace

const Op kNeg = primitive<Arithmetic::Neg>("neg", "-x.", byFormula<[](In g, In, In) { return -g; }>,
                                           Trait::Linear | Trait::FitsHalves);
const Op kAbs = primitive<Arithmetic::Abs>("abs", "The absolute value.",
                                           byFormula<[](In g, In x, In) { return g * x.apply(kSign); }>,
                                           Trait::FitsHalves);
const Op kNot = primitive<Arithmetic::Not>("not", "~x: logical for bools, bitwise for integers.");
const Op kFloor = primitive<Arithmetic::Floor>("floor", "Rounds down.", flat);
const Op kCeil = primitive<Arithmetic::Ceil>("ceil", "Rounds up.", flat);
const Op kRound =
    primitive<Arithmetic::Round>("round", "Rounds to the nearest whole number, a tie to the even one.", flat);
const Op kSqrt = primitive<Arithmetic::Sqrt>("sqrt", "The square root.",
                                             byFormula<[](In g, In, In y) { return g / (y * 2); }>);
const Op kExp = primitive<Arithmetic::Exp>("exp", "e to the power of x.", ofExp);
const Op kExpm1 = primitive<Arithmetic::Expm1>("expm1", "exp(x) - 1, accurate near 0.",
                                               byFormula<[](In g, In, In y) { return g * (y + 1); }>);
const Op kLog = primitive<Arithmetic::Log>("log", "The natural logarithm.",
                                           byFormula<[](In g, In x, In) { return g / x; }>);
const Op kLog1p = primitive<Arithmetic::Log1p>("log1p", "log(1 + x), accurate near 0.",
                                               byFormula<[](In g, In x, In) { return g / (x + 1); }>);
const Op kTanh = primitive<Arithmetic::Tanh>("tanh", "The hyperbolic tangent.", ofTanh, Trait::FitsHalves);
const Op kErf = primitive<Arithmetic::Erf>("erf", "The error function.", ofErf, Trait::FitsHalves);
const Op kFastExp = primitive<Arithmetic::FastExp>(
    "fast_exp", "The cheaper, less accurate exp that the pass fast_math uses.", ofExp);
const Op kFastTanh = primitive<Arithmetic::FastTanh>(
    "fast_tanh", "The cheaper, less accurate tanh that the pass fast_math uses.", ofTanh, Trait::FitsHalves);
const Op kFastErf = primitive<Arithmetic::FastErf>(
    "fast_erf", "The cheaper, less accurate erf that the pass fast_math uses.", ofErf, Trait::FitsHalves);
const Op kSin = primitive<Arithmetic::Sin>("sin", "The sine of radians.",
                                           byFormula<[](In g, In x, In) { return g * x.apply(kCos); }>);
const Op kCos = primitive<Arithmetic::Cos>("cos", "The cosine of radians.",
                                           byFormula<[](In g, In x, In) { return g * -x.apply(kSin); }>);
const Op kTan = primitive<Arithmetic::Tan>("tan", "The tangent of radians.",
                                           byFormula<[](In g, In, In y) { return g * (square(y) + 1); }>);
const Op kAsin = primitive<Arithmetic::Asin>(
    "asin", "The inverse sine.", byFormula<[](In g, In x, In) { return g / (1 - square(x)).apply(kSqrt); }>);
const Op kAcos =
    primitive<Arithmetic::Acos>("acos", "The inverse cosine.",
                                byFormula<[](In g, In x, In) { return g / -(1 - square(x)).apply(kSqrt); }>);
const Op kAtan = primitive<Arithmetic::Atan>("atan", "The inverse tangent.",
                                             byFormula<[](In g, In x, In) { return g / (square(x) + 1); }>);
const Op kSinh = primitive<Arithmetic::Sinh>("sinh", "The hyperbolic sine.",
                                             byFormula<[](In g, In x, In) { return g * x.apply(kCosh); }>);
const Op kCosh = primitive<Arithmetic::Cosh>("cosh", "The hyperbolic cosine.",
                                             byFormula<[](In g, In x, In) { return g * x.apply(kSinh); }>);
const Op kAsinh =
    primitive<Arithmetic::Asinh>("asinh", "The inverse of sinh.",
                                 byFormula<[](In g, In x, In) { return g / (square(x) + 1).apply(kSqrt); }>);
const Op kAcosh =
    primitive<Arithmetic::Acosh>("acosh", "The inverse of cosh.",
                                 byFormula<[](In g, In x, In) { return g / (square(x) - 1).apply(kSqrt); }>);
const Op kAtanh = primitive<Arithmetic::Atanh>("atanh", "The inverse of tanh.",
                                               byFormula<[](In g, In x, In) { return g / (1 - square(x)); }>);
const Op kAdd = primitive<Arithmetic::Add>("add", "a + b. Integers wrap.", unchanged,
                                           Trait::Commutative | Trait::FitsHalves);
const Op kSub = primitive<Arithmetic::Sub>("sub", "a - b. Integers wrap.", ofSub, Trait::FitsHalves);
const Op kMul = primitive<Arithmetic::Mul>("mul", "a * b. Integers wrap.", ofMul, Trait::Commutative);
const Op kDiv = primitive<Arithmetic::Div>(
    "div", "a / b. Integers give an integer, rounded towards 0, and 0 for a divisor of 0.", ofDiv);
const Op kRem = primitive<Arithmetic::Rem>("rem", "The remainder with the sign of a, as in C.", ofRemainder);
const Op kPow = primitive<Arithmetic::Pow>("pow", "a ** b, of floats.", ofPow);
const Op kAnd = primitive<Arithmetic::And>("and", "a & b: logical for bools, bitwise for integers.", nullptr,
                                           Trait::Commutative);
const Op kOr = primitive<Arithmetic::Or>("or", "a | b: logical for bools, bitwise for integers.", nullptr,
                                         Trait::Commutative);
const Op kXor = primitive<Arithmetic::Xor>("xor", "a ^ b: logical for bools, bitwise for integers.", nullptr,
                                           Trait::Commutative);
const Op kShiftLeft = primitive<Arithmetic::ShiftLeft>("shift_left", "a << b, which is 0 past the width.");
const Op kShiftRight = primitive<Arithmetic::ShiftRight>(
    "shift_right", "a >> b, which past the width is 0, or -1 for a negative a.");
const Op kEqual = primitive<Arithmetic::Equal>("equal", "a == b.", nullptr, Trait::Commutative);
const Op kLess = primitive<Arithmetic::Less>("less", "a < b.");
const Op kLessEqual = primitive<Arithmetic::LessEqual>("less_equal", "a <= b.");
const Op kMin{.name = "min",
              .doc =
                  "The smaller of the two, or NaN if either is. At a tie, a gets tie_gradient of the "
                  "gradient, or half.",
              .operands = {"a", "b"},
              .attributes = {{"tie_gradient", Takes::Real, kOptional}},
              .traits = Trait::Elementwise | Trait::Commutative | Trait::FitsHalves,
              .compute = extreme<Arithmetic::Min>,
              .derivative = ofExtreme};
const Op kMax{
    .name = "max",
    .doc =
        "The larger of the two, or NaN if either is. At a tie, a gets tie_gradient of the gradient, or half.",
    .operands = {"a", "b"},
    .attributes = {{"tie_gradient", Takes::Real, kOptional}},
    .traits = Trait::Elementwise | Trait::Commutative | Trait::FitsHalves,
    .compute = extreme<Arithmetic::Max>,
    .derivative = ofExtreme};
const Op kSelect{.name = "select",
                 .doc = "`then` where the condition is true, and `otherwise` elsewhere.",
                 .operands = {{"condition", kOwnDType}, "then", "otherwise"},
                 .traits = Trait::Elementwise | Trait::FitsHalves,
                 .compute = arithmetic<Arithmetic::Select>,
                 .derivative = ofSelect};
const Op kCast{.name = "cast",
               .doc = "Converts the elements. Float to integer saturates and NaN gives 0; integers wrap.",
               .operands = {"x"},
               .attributes = {{"to", Takes::DType}, {"optional", Takes::Flag, kOptional}},
               .traits = Trait::Elementwise,
               .compute = defineCast,
               .derivative = unchanged};
const Op kBitcast{.name = "bitcast",
                  .doc = "Reads the same bits as another number type of the same width.",
                  .operands = {"x"},
                  .attributes = {{"to", Takes::DType}},
                  .traits = Trait::Elementwise | Trait::NeedsRounding,
                  .compute = conversion<ir::bitcast>};
const Op kFloorMod{.name = "floor_mod",
                   .doc = "a % b: the remainder with the sign of b, as in Python. For integers a % 0 is 0.",
                   .operands = {"a", "b"},
                   .traits = Trait::Elementwise,
                   .compute = floorMod,
                   .derivative = ofRemainder};
const Op kIntegerPow{
    .name = "integer_pow",
    .doc = "a ** b of integers, exact but for wrapping. A negative power is 0 unless a is 1 or -1.",
    .operands = {"a", "b"},
    .traits = Trait::Elementwise | Trait::Internal,
    .compute = integerPow};
const Op kSign{.name = "sign",
               .doc = "-1, 0 or 1, and NaN for NaN.",
               .operands = {"x"},
               .traits = Trait::Elementwise,
               .compute = sign,
               .derivative = flat};
const Op kIsNan{.name = "is_nan",
                .doc = "Whether x is NaN.",
                .operands = {"x"},
                .traits = Trait::Elementwise,
                .compute = isNan};
const Op kIsInf{.name = "is_inf",
                .doc = "Whether x is an infinity.",
                .operands = {"x"},
                .traits = Trait::Elementwise,
                .compute = isInf};

extern const Family kArithmetic{
    "Elementwise",
    {&kNeg,       &kAbs,        &kNot,        &kFloor, &kCeil,      &kRound,    &kSqrt,    &kExp,    &kExpm1,
     &kLog,       &kLog1p,      &kTanh,       &kErf,   &kFastExp,   &kFastTanh, &kFastErf, &kSin,    &kCos,
     &kTan,       &kAsin,       &kAcos,       &kAtan,  &kSinh,      &kCosh,     &kAsinh,   &kAcosh,  &kAtanh,
     &kAdd,       &kSub,        &kMul,        &kDiv,   &kRem,       &kPow,      &kAnd,     &kOr,     &kXor,
     &kShiftLeft, &kShiftRight, &kEqual,      &kLess,  &kLessEqual, &kMin,      &kMax,     &kSelect, &kCast,
     &kBitcast,   &kFloorMod,   &kIntegerPow, &kSign,  &kIsNan,     &kIsInf}};

Value add(Builder& builder, const Value& a, const Value& b) { return builder.add(kAdd, {a, b}); }
Value sub(Builder& builder, const Value& a, const Value& b) { return builder.add(kSub, {a, b}); }
Value mul(Builder& builder, const Value& a, const Value& b) { return builder.add(kMul, {a, b}); }
Value div(Builder& builder, const Value& a, const Value& b) { return builder.add(kDiv, {a, b}); }
Value minimum(Builder& builder, const Value& a, const Value& b) { return builder.add(kMin, {a, b}); }
Value maximum(Builder& builder, const Value& a, const Value& b) { return builder.add(kMax, {a, b}); }
Value equal(Builder& builder, const Value& a, const Value& b) { return builder.add(kEqual, {a, b}); }
Value less(Builder& builder, const Value& a, const Value& b) { return builder.add(kLess, {a, b}); }
Value lessEqual(Builder& builder, const Value& a, const Value& b) { return builder.add(kLessEqual, {a, b}); }
Value greater(Builder& builder, const Value& a, const Value& b) { return builder.add(kLess, {b, a}); }
Value greaterEqual(Builder& builder, const Value& a, const Value& b) {
  return builder.add(kLessEqual, {b, a});
}

Value select(Builder& builder, const Value& condition, const Value& then, const Value& otherwise) {
  return builder.add(kSelect, {condition, then, otherwise});
}

Value cast(Builder& builder, const Value& x, DType dtype) {
  return x->type.dtype == dtype ? x : builder.add(kCast, {x}, {{"to", dtype}});
}

bool isOptionalRounding(const Node& node) {
  if (!node.is(kCast) || node.attributes.get<int64_t>("optional", 0) == 0) return false;
  const DType to = node.outputs[0]->type.dtype;
  return node.inputs[0]->type.dtype == DType::F32 && to != DType::F32 && workingType(to) == DType::F32;
}

Value bitcast(Builder& builder, const Value& x, DType dtype) {
  return x->type.dtype == dtype ? x : builder.add(kBitcast, {x}, {{"to", dtype}});
}

}  // namespace kiln::ops
