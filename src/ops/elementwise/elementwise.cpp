#include "ops/elementwise/elementwise.h"

#include <cmath>

#include "ops/common/broadcast.h"
#include "ops/common/formulas.h"

namespace kiln::ops {

using namespace ir;

namespace {

template <Arithmetic Function>
Compute arithmetic(Call& call) {
  constexpr size_t kArity = isUnary(Function) ? 1 : (Function == Arithmetic::Select ? 3 : 2);
  const auto [axes, operands] = broadcastOperands(call, kArity);
  return {axes, ir::apply(Function, operands)};
}

/// "tie_gradient" is the first operand's share of the gradient where both are equal.
template <Arithmetic Function>
Compute extreme(Call& call) {
  const double share = call.attributes.get<double>("tie_gradient", 0.5);
  if (!(share >= 0 && share <= 1)) throw ModelError("needs a tie_gradient from 0 to 1, not {}", share);
  return arithmetic<Function>(call);
}

template <Scalar (*Convert)(DType, const Scalar&)>
Compute conversion(Call& call) {
  const auto [axes, operands] = broadcastOperands(call, 1);
  return {axes, Convert(call.attributes.get<DType>("to"), operands[0])};
}

Compute defineCast(Call& call) {
  const int64_t optional = call.attributes.get<int64_t>("optional", 0);
  if (optional != 0 && optional != 1) throw ModelError("needs 0 or 1 as optional, not {}", optional);
  return conversion<ir::cast>(call);
}

Scalar isNegative(const Scalar& x) { return ir::less(x, constant(x.dtype(), 0)); }

Compute floorMod(Call& call) {
  const auto [axes, operands] = broadcastOperands(call, 2);
  const Scalar& divisor = operands[1];
  const Scalar remainder = ir::apply(Arithmetic::Rem, operands);
  const Scalar signsAgree = ir::equal(isNegative(remainder), isNegative(divisor));
  const Scalar isRight = ir::apply(Arithmetic::Or, {isZero(remainder), signsAgree});
  return {axes, ir::select(isRight, remainder, remainder + divisor)};
}

Compute integerPow(Call& call) {
  const auto [axes, operands] = broadcastOperands(call, 2);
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
  const auto [axes, operands] = broadcastOperands(call, 1);
  const Scalar& x = operands[0];
  const Scalar one = constant(x.dtype(), 1);
  const Scalar isPositive = ir::less(constant(x.dtype(), 0), x);
  return {axes, ir::select(isPositive, one, ir::select(isNegative(x), -one, x))};
}

Compute isNan(Call& call) {
  const auto [axes, operands] = broadcastOperands(call, 1);
  return {axes, ir::apply(Arithmetic::Not, {ir::equal(operands[0], operands[0])})};
}

Compute isInf(Call& call) {
  const auto [axes, operands] = broadcastOperands(call, 1);
  const DType dtype = operands[0].dtype();
  if (!isFloat(dtype)) return {axes, constant(DType::Bool, 0)};
  return {axes, ir::equal(ir::apply(Arithmetic::Abs, operands), constant(dtype, INFINITY))};
}

}  // namespace

const Op kNeg{"neg", arithmetic<Arithmetic::Neg>};
const Op kAbs{"abs", arithmetic<Arithmetic::Abs>};
const Op kNot{"not", arithmetic<Arithmetic::Not>};
const Op kFloor{"floor", arithmetic<Arithmetic::Floor>};
const Op kCeil{"ceil", arithmetic<Arithmetic::Ceil>};
const Op kRound{"round", arithmetic<Arithmetic::Round>};
const Op kSqrt{"sqrt", arithmetic<Arithmetic::Sqrt>};
const Op kExp{"exp", arithmetic<Arithmetic::Exp>};
const Op kExpm1{"expm1", arithmetic<Arithmetic::Expm1>};
const Op kLog{"log", arithmetic<Arithmetic::Log>};
const Op kLog1p{"log1p", arithmetic<Arithmetic::Log1p>};
const Op kTanh{"tanh", arithmetic<Arithmetic::Tanh>};
const Op kErf{"erf", arithmetic<Arithmetic::Erf>};
const Op kFastExp{"fast_exp", arithmetic<Arithmetic::FastExp>};
const Op kFastTanh{"fast_tanh", arithmetic<Arithmetic::FastTanh>};
const Op kFastErf{"fast_erf", arithmetic<Arithmetic::FastErf>};
const Op kSin{"sin", arithmetic<Arithmetic::Sin>};
const Op kCos{"cos", arithmetic<Arithmetic::Cos>};
const Op kTan{"tan", arithmetic<Arithmetic::Tan>};
const Op kAsin{"asin", arithmetic<Arithmetic::Asin>};
const Op kAcos{"acos", arithmetic<Arithmetic::Acos>};
const Op kAtan{"atan", arithmetic<Arithmetic::Atan>};
const Op kSinh{"sinh", arithmetic<Arithmetic::Sinh>};
const Op kCosh{"cosh", arithmetic<Arithmetic::Cosh>};
const Op kAsinh{"asinh", arithmetic<Arithmetic::Asinh>};
const Op kAcosh{"acosh", arithmetic<Arithmetic::Acosh>};
const Op kAtanh{"atanh", arithmetic<Arithmetic::Atanh>};
const Op kAdd{"add", arithmetic<Arithmetic::Add>};
const Op kSub{"sub", arithmetic<Arithmetic::Sub>};
const Op kMul{"mul", arithmetic<Arithmetic::Mul>};
const Op kDiv{"div", arithmetic<Arithmetic::Div>};
const Op kRem{"rem", arithmetic<Arithmetic::Rem>};
const Op kMin{"min", extreme<Arithmetic::Min>};
const Op kMax{"max", extreme<Arithmetic::Max>};
const Op kPow{"pow", arithmetic<Arithmetic::Pow>};
const Op kAnd{"and", arithmetic<Arithmetic::And>};
const Op kOr{"or", arithmetic<Arithmetic::Or>};
const Op kXor{"xor", arithmetic<Arithmetic::Xor>};
const Op kShiftLeft{"shift_left", arithmetic<Arithmetic::ShiftLeft>};
const Op kShiftRight{"shift_right", arithmetic<Arithmetic::ShiftRight>};
const Op kEqual{"equal", arithmetic<Arithmetic::Equal>};
const Op kLess{"less", arithmetic<Arithmetic::Less>};
const Op kLessEqual{"less_equal", arithmetic<Arithmetic::LessEqual>};
const Op kSelect{"select", arithmetic<Arithmetic::Select>};

const Op kCast{"cast", defineCast};
const Op kBitcast{"bitcast", conversion<ir::bitcast>};
const Op kFloorMod{"floor_mod", floorMod};
const Op kIntegerPow{"integer_pow", integerPow};
const Op kSign{"sign", sign};
const Op kIsNan{"is_nan", isNan};
const Op kIsInf{"is_inf", isInf};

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
