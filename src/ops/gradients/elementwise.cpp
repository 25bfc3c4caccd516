#include <numbers>

#include "ops/elementwise/activation.h"
#include "ops/elementwise/special.h"
#include "ops/gradients/rules.h"
#include "ops/quantization/quantize.h"

// Where a function has a corner, the derivative is the one that PyTorch takes.

namespace kiln::ops::gradients {
namespace {

using ir::Value;
using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

/// The rule of a function of one element, from a formula for the gradient `g`, the input and the output.
template <auto Formula>
Value unary(const Backward& b) {
  const Term g = b.g();
  const Term x = b.x();
  return Formula(g, x, b.y());
}
using T = const Term&;

Value zero(const Backward& /*b*/) { return nullptr; }
Value unchanged(const Backward& b) { return b.gradient; }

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
  const double first = b.node.attributes.get<double>("tie_gradient", 0.5);
  const double share = b.position == 0 ? first : 1 - first;
  const Term g = b.g();
  const Term atMost = share == 1 ? g : where(equals(own, other), share == 0 ? g.number(0) : g * share, g);
  return exceptWhere(b.node.is(kMax) ? own < other : other < own, atMost);
}

Value ofSelect(const Backward& b) {
  return b.position == 1 ? onlyWhere(b.x(), b.g()) : exceptWhere(b.x(), b.g());
}

Value ofDequantize(const Backward& b) {
  const Term g = b.g();
  return g * (b.x(0).to(g.dtype()) - b.x(2).to(g.dtype()));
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

Term ofExp(T g, T /*x*/, T y) { return g * y; }
Term ofTanh(T g, T /*x*/, T y) { return g * (1 - square(y)); }
Term ofErf(T g, T x, T /*y*/) { return g * ((-square(x)).apply(kExp) * (2 * inv_sqrtpi)); }

Term ofHardSwish(T g, T x, T /*y*/) {
  return exceptWhere(x <= -3, where(x < 3, g * (x * (1.0 / 3) + 0.5), g));
}

Term ofMish(T g, T x, T /*y*/) {
  const Term gate = x.apply(kSoftplus).apply(kTanh);
  return g * (gate + x * x.apply(kSigmoid) * (1 - square(gate)));
}

Term ofGelu(T g, T x, T /*y*/) {
  const Term distribution = ((x * (sqrt2 / 2)).apply(kErf) + 1) * 0.5;
  const Term density = (square(x) * -0.5).apply(kExp) * (inv_sqrtpi / sqrt2);
  return g * (distribution + x * density);
}

Term ofGeluTanh(T g, T x, T /*y*/) {
  constexpr double kScale = sqrt2 * inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Term squared = square(x);
  const Term gate = (x * kScale * (squared * kCubic + 1)).apply(kTanh);
  const Term steepness = (squared * (3 * kCubic) + 1) * kScale;
  return g * ((gate + 1 + x * (1 - square(gate)) * steepness) * 0.5);
}

}  // namespace

Rules elementwiseRules() {
  return {
      {&kFloor, zero},
      {&kCeil, zero},
      {&kRound, zero},
      {&kSign, zero},
      {&kCast, unchanged},
      {&kAdd, unchanged},
      {&kSub, ofSub},
      {&kMul, ofMul},
      {&kDiv, ofDiv},
      {&kRem, ofRemainder},
      {&kFloorMod, ofRemainder},
      {&kPow, ofPow},
      {&kMin, ofExtreme},
      {&kMax, ofExtreme},
      {&kSelect, ofSelect},
      {&kDequantize, ofDequantize},
      {&kNeg, unary<[](T g, T, T) { return -g; }>},
      {&kAbs, unary<[](T g, T x, T) { return g * x.apply(kSign); }>},
      {&kSqrt, unary<[](T g, T, T y) { return g / (y * 2); }>},
      {&kExp, unary<ofExp>},
      {&kFastExp, unary<ofExp>},
      {&kExpm1, unary<[](T g, T, T y) { return g * (y + 1); }>},
      {&kLog, unary<[](T g, T x, T) { return g / x; }>},
      {&kLog1p, unary<[](T g, T x, T) { return g / (x + 1); }>},
      {&kLog2, unary<[](T g, T x, T) { return g / (x * std::numbers::ln2); }>},
      {&kLog10, unary<[](T g, T x, T) { return g / (x * std::numbers::ln10); }>},
      {&kErfc, unary<[](T g, T x, T y) { return -ofErf(g, x, y); }>},
      {&kTanh, unary<ofTanh>},
      {&kFastTanh, unary<ofTanh>},
      {&kErf, unary<ofErf>},
      {&kFastErf, unary<ofErf>},
      {&kSin, unary<[](T g, T x, T) { return g * x.apply(kCos); }>},
      {&kCos, unary<[](T g, T x, T) { return g * -x.apply(kSin); }>},
      {&kTan, unary<[](T g, T, T y) { return g * (square(y) + 1); }>},
      {&kAsin, unary<[](T g, T x, T) { return g / (1 - square(x)).apply(kSqrt); }>},
      {&kAcos, unary<[](T g, T x, T) { return g / -(1 - square(x)).apply(kSqrt); }>},
      {&kAtan, unary<[](T g, T x, T) { return g / (square(x) + 1); }>},
      {&kSinh, unary<[](T g, T x, T) { return g * x.apply(kCosh); }>},
      {&kCosh, unary<[](T g, T x, T) { return g * x.apply(kSinh); }>},
      {&kAsinh, unary<[](T g, T x, T) { return g / (square(x) + 1).apply(kSqrt); }>},
      {&kAcosh, unary<[](T g, T x, T) { return g / (square(x) - 1).apply(kSqrt); }>},
      {&kAtanh, unary<[](T g, T x, T) { return g / (1 - square(x)); }>},
      {&kRelu, unary<[](T g, T, T y) { return exceptWhere(y <= 0, g); }>},
      {&kSigmoid, unary<[](T g, T, T y) { return g * (y * (1 - y)); }>},
      {&kSoftplus, unary<[](T g, T x, T) { return g * x.apply(kSigmoid); }>},
      {&kSoftsign, unary<[](T g, T x, T) { return g / square(x.apply(kAbs) + 1); }>},
      {&kMish, unary<ofMish>},
      {&kHardSwish, unary<ofHardSwish>},
      {&kGelu, unary<ofGelu>},
      {&kGeluTanh, unary<ofGeluTanh>},
      {&kPRelu, ofPRelu},
      {&kElu, ofElu},
      {&kHardSigmoid, ofHardSigmoid},
  };
}

}  // namespace kiln::ops::gradients
