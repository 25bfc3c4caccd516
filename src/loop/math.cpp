#include "loop/math.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <numbers>
#include <ranges>

namespace kiln::loop {
namespace {

// The coefficients are minimax fits of the relative error, lowest power first.
using Coefficients = std::initializer_list<double>;

/// ln 2 in two parts. The first has few enough bits to be multiplied by an exponent exactly.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;
/// pi / 2 in parts. All but the last can be multiplied exactly by the quarter turns in a small angle.
constexpr std::array kQuarterTurn{0x1.92p+0, 0x1.fb4p-12, 0x1.444p-24, 0x1.68c234p-39};
constexpr double kSmallAngle = 12000;
/// The binary digits of 1 / (2 pi), after a word of zeros.
constexpr std::array<uint64_t, 8> kTurnsPerRadian{0,          0x28be60db, 0x9391054a, 0x7f09d5f4,
                                                  0x7d4d3770, 0x36d8a566, 0x4f10e410, 0x7f9458ea};
constexpr int kFractionBits = 23;
constexpr int kExponentBias = 127;

class Formulas {
 public:
  Formulas(Builder& builder, int lanes) : b_(builder), lanes_(lanes) {}

  /// e^r * 2^n. The power of two comes as two factors, so that their product can underflow gradually. At the
  /// lower end of the clamp both are 0: what a mask hides takes no underflow, which is slow on some CPUs.
  Value exp(Value x) {
    const Value clamped = apply(Arithmetic::Min, apply(Arithmetic::Max, x, real(-176)), real(89));
    // Adding this rounds to an integer, and leaves that integer and both factors' biases in the low bits.
    const Value rounder = real(0x1.8p23 + 2 * kExponentBias);
    const Value shifted = b_.mulAdd(clamped, real(std::numbers::log2e), rounder);
    const Value n = b_.sub(shifted, rounder);
    const Value r = b_.mulAdd(n, real(-kLn2Low), b_.mulAdd(n, real(-kLn2High), clamped));
    const Value power =
        polynomial(r, {1, 1, 0.499999981, 0.16666506, 0.0416671369, 0.00836909463, 0.00138888729});
    const Value half = apply(Arithmetic::ShiftRight, bitsOf(shifted), integer(1));
    return b_.mul(b_.mul(power, powerOfTwo(half)), powerOfTwo(b_.sub(bitsOf(shifted), half)));
  }

  Value log(Value x) {
    const Value tiny = b_.less(x, real(0x1p-126));
    const Value bits = bitsOf(b_.select(tiny, b_.mul(x, real(0x1p23)), x));
    // Splits into 2^n * m, with m between the square roots of 1/2 and 2.
    const Value n = apply(Arithmetic::ShiftRight, b_.sub(bits, integer(0x3f3504f3)), integer(kFractionBits));
    const Value m =
        b_.bitcast(DType::F32, b_.sub(bits, apply(Arithmetic::ShiftLeft, n, integer(kFractionBits))));
    const Value exponent = b_.sub(b_.cast(DType::F32, n), b_.select(tiny, real(kFractionBits), real(0)));
    const Value s = apply(Arithmetic::Div, b_.sub(m, real(1)), b_.add(m, real(1)));
    const Value series = polynomial(b_.mul(s, s), {2, 0.666668161, 0.399747801, 0.299260658});
    const Value sum =
        b_.mulAdd(exponent, real(kLn2High), b_.mulAdd(s, series, b_.mul(exponent, real(kLn2Low))));
    const Value outside = b_.select(apply(Arithmetic::Equal, x, real(0)), real(-INFINITY), real(NAN));
    return b_.select(b_.less(real(0), x), b_.select(b_.less(x, real(INFINITY)), sum, x), outside);
  }

  /// Near 0 it is Taylor's series.
  Value expm1(Value x) {
    const Value series = polynomial(
        x, {1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880});
    const Value far = b_.sub(exp(x), real(1));
    return b_.select(b_.less(abs(x), real(0.7)), b_.mul(x, series), far);
  }

  /// Adds back what the rounding of 1 + x lost.
  Value log1p(Value x) {
    const Value sum = b_.add(x, real(1));
    const Value lost = apply(Arithmetic::Div, b_.sub(x, b_.sub(sum, real(1))), sum);
    const Value correction = b_.select(apply(Arithmetic::Equal, lost, lost), lost, real(0));
    return b_.select(apply(Arithmetic::Equal, sum, real(1)), x, b_.add(log(sum), correction));
  }

  // These two work out their distance from 1, so that they approach it as the true functions do.

  Value tanh(Value x) {
    const Value size = apply(Arithmetic::Min, abs(x), real(10));
    const Value rise = oneLessPowerOfTwo(b_.mul(size, real(-2 * std::numbers::log2e)));
    const Value quotient = b_.divideQuickly(rise, b_.sub(real(2), rise));
    // The same number again, but near 1 the quotient's error now counts for little.
    return withSignOf(x, b_.mulAdd(b_.sub(rise, real(1)), quotient, rise));
  }

  /// The polynomial is log2(1 - erf(x)) / x.
  Value erf(Value x) {
    const Value size = apply(Arithmetic::Min, abs(x), real(4));
    const Value slope = polynomial(size, {-1.62790714, -0.918439469, -0.148373472, 0.0280442443,
                                          -0.000592739821, -0.00155156202, 0.000445704185, -4.2658723e-05});
    return withSignOf(x, oneLessPowerOfTwo(b_.mul(size, slope)));
  }

  Value sin(Value x) { return flippedBy(bitsOf(x), sineAhead(abs(x), 0)); }
  Value cos(Value x) { return sineAhead(abs(x), 1); }

  Value atan(Value x) { return withSignOf(x, angleOf(abs(x), real(1))); }
  Value asin(Value x) { return withSignOf(x, angleOf(abs(x), otherLeg(x))); }

  Value acos(Value x) {
    const Value acute = angleOf(otherLeg(x), abs(x));
    return b_.select(b_.less(x, real(0)), b_.sub(real(std::numbers::pi), acute), acute);
  }

  /// 2^(f + 1) * 2^(n - 1) for a whole n. At the ends of the clamp, that gives 0 and overflows.
  Value fastExp(Value x) {
    const Value power = b_.mul(x, real(std::numbers::log2e));
    const Value clamped = apply(Arithmetic::Min, apply(Arithmetic::Max, power, real(-126)), real(128));
    const Value rounder = real(0x1.8p23 + 126);
    const Value shifted = b_.add(clamped, rounder);
    const Value f = b_.sub(clamped, b_.sub(shifted, rounder));
    return b_.mul(polynomial(f, {2, 1.38624838, 0.480481972, 0.111812936, 0.0191657396}),
                  powerOfTwo(bitsOf(shifted)));
  }

  Value fastTanh(Value x) {
    return oddSigmoid(x, 6, {0.999992676, 0.114830373, 0.00151455397},
                      {1, 0.448113594, 0.0176110198, 5.6270405e-05});
  }

  Value fastErf(Value x) {
    return oddSigmoid(x, 3.5, {1.12838032, 0.0990934763, 0.0360155322, -0.00104743446},
                      {1, 0.42117782, 0.0722082518, 0.00499721721, -0.00029731692, 3.22172383e-06});
  }

  Value narrowToBfloat(Value x) {
    const Value bits = bitsOf(x);
    const Value odd = apply(Arithmetic::And, apply(Arithmetic::ShiftRight, bits, integer(16)), integer(1));
    const Value rounded = b_.add(bits, b_.add(odd, integer(0x7fff)));
    const Value kept = b_.select(apply(Arithmetic::Equal, x, x), rounded, integer(0x7fc00000));
    return b_.bitcast(DType::BF16, b_.cast(DType::I16, apply(Arithmetic::ShiftRight, kept, integer(16))));
  }

  Value widenBfloat(Value x) {
    const Value bits = b_.cast(DType::I32, b_.bitcast(DType::U16, x));
    return b_.bitcast(DType::F32, apply(Arithmetic::ShiftLeft, bits, integer(16)));
  }

  Value narrowToOdd(Value x) {
    const Value nearest = b_.cast(DType::F32, x);
    const Value back = b_.cast(DType::F64, nearest);
    const Value overshot = b_.cast(DType::I32, b_.less(abs(x), abs(back)));
    const Value odd = apply(Arithmetic::Or, b_.sub(bitsOf(nearest), overshot), integer(1));
    return b_.select(apply(Arithmetic::Equal, x, back), nearest, b_.bitcast(DType::F32, odd));
  }

 private:
  Value real(double value) { return b_.constant({DType::F32, lanes_}, value); }
  Value integer(int64_t value) { return b_.integer({DType::I32, lanes_}, value); }
  Value bitsOf(Value x) { return b_.bitcast(DType::I32, x); }
  Value abs(Value x) { return b_.apply(Arithmetic::Abs, {x}); }
  Value apply(Arithmetic op, Value first, Value second) { return b_.apply(op, {first, second}); }

  Value polynomial(Value x, Coefficients coefficients) {
    Value sum;
    for (const double term : std::views::reverse(coefficients)) {
      sum = sum ? b_.mulAdd(sum, x, real(term)) : real(term);
    }
    return sum;
  }

  /// From the biased exponent in the low bits.
  Value powerOfTwo(Value bits) {
    return b_.bitcast(DType::F32, apply(Arithmetic::ShiftLeft, bits, integer(kFractionBits)));
  }

  Value withSignOf(Value x, Value magnitude) {
    const Value sign = apply(Arithmetic::And, bitsOf(x), integer(INT32_MIN));
    return b_.bitcast(DType::F32, apply(Arithmetic::Or, sign, bitsOf(magnitude)));
  }

  /// sqrt(1 - x²), with no cancellation near 1.
  Value otherLeg(Value x) {
    const Value below = b_.sub(real(1), x);
    return b_.apply(Arithmetic::Sqrt, {b_.mul(below, b_.add(real(1), x))});
  }

  /// atan(rise / run) for two numbers that are not negative, by Taylor's series around 0, pi / 4 or pi / 2.
  Value angleOf(Value rise, Value run) {
    const Value isFlat = b_.less(rise, b_.mul(run, real(0.5)));
    const Value isSteep = b_.less(run, b_.mul(rise, real(0.5)));
    const auto choose = [&](std::array<Value, 3> by) {
      return b_.select(isFlat, by[0], b_.select(isSteep, by[2], by[1]));
    };
    const Value top = choose({rise, b_.sub(rise, run), b_.apply(Arithmetic::Neg, {run})});
    const Value t = apply(Arithmetic::Div, top, choose({run, b_.add(rise, run), rise}));
    const Value square = b_.mul(t, t);
    const Value series = polynomial(
        square, {-1.0 / 3, 1.0 / 5, -1.0 / 7, 1.0 / 9, -1.0 / 11, 1.0 / 13, -1.0 / 15, 1.0 / 17, -1.0 / 19});
    const Value centre = choose({real(0), real(std::numbers::pi / 4), real(std::numbers::pi / 2)});
    return b_.add(centre, b_.mulAdd(b_.mul(t, square), series, t));
  }

  /// `x`, negated where the highest of `bits` is set.
  Value flippedBy(Value bits, Value x) {
    return b_.bitcast(DType::F32,
                      apply(Arithmetic::Xor, apply(Arithmetic::And, bits, integer(INT32_MIN)), bitsOf(x)));
  }

  /// Whole quarter turns, of which only the lowest two bits count, and a rest of at most half of one.
  struct Angle {
    Value quarters;
    Value rest;
  };

  Angle splitSmallAngle(Value size) {
    const Value rounder = real(0x1.8p23);
    const Value shifted = b_.mulAdd(size, real(2 * std::numbers::inv_pi), rounder);
    const Value n = b_.sub(shifted, rounder);
    Value rest = size;
    for (const double part : kQuarterTurn) rest = b_.mulAdd(n, real(-part), rest);
    return {bitsOf(shifted), rest};
  }

  /// The angle is a whole number times a power of two. That power picks the 96 digits of 1 / (2 pi) which
  /// matter: earlier ones give whole turns.
  Angle splitLargeAngle(Value size) {
    const auto wide = [&](uint64_t value) {
      return b_.integer({DType::U64, lanes_}, static_cast<int64_t>(value));
    };
    const auto up = [&](Value x, int places) { return apply(Arithmetic::ShiftLeft, x, wide(places)); };
    const auto down = [&](Value x, int places) { return apply(Arithmetic::ShiftRight, x, wide(places)); };
    const Value bits = b_.cast(DType::U64, bitsOf(size));
    const uint64_t one = uint64_t{1} << kFractionBits;
    const Value whole = b_.add(apply(Arithmetic::And, bits, wide(one - 1)), wide(one));
    const Value skipped = b_.sub(down(bits, kFractionBits), wide(kExponentBias + kFractionBits - 32));
    const auto timesWord = [&](size_t word) {
      Value pair;
      for (size_t first = 0; first < 5; ++first) {
        const Value digits = wide(kTurnsPerRadian[first + word] << 32 | kTurnsPerRadian[first + word + 1]);
        pair = pair ? b_.select(b_.less(skipped, wide(first * 32)), pair, digits) : digits;
      }
      return b_.mul(whole,
                    down(apply(Arithmetic::ShiftLeft, pair, apply(Arithmetic::And, skipped, wide(31))), 32));
    };
    Value turn = up(timesWord(0), 32);
    turn = b_.add(turn, timesWord(1));
    turn = b_.add(turn, down(timesWord(2), 32));
    const Value quarters = b_.cast(DType::I32, down(b_.add(turn, wide(uint64_t{1} << 61)), 62));
    const Value fraction = b_.cast(DType::F32, b_.bitcast(DType::I64, up(turn, 2)));
    // An infinite angle has no sine.
    return {quarters, b_.mulAdd(fraction, real(std::numbers::pi * 0x1p-65), b_.sub(size, size))};
  }

  /// The sine of an angle that is not negative, plus some quarter turns. The polynomials are Taylor's.
  Value sineAhead(Value size, int quartersAhead) {
    const Angle small = splitSmallAngle(size);
    const Angle chosen{b_.variable(small.quarters), b_.variable(small.rest)};
    const Value isLarge = b_.less(real(kSmallAngle), size);
    b_.rarely(b_.any(isLarge), [&] {
      const Angle large = splitLargeAngle(size);
      b_.write(chosen.quarters, b_.select(isLarge, large.quarters, small.quarters));
      b_.write(chosen.rest, b_.select(isLarge, large.rest, small.rest));
    });
    const Value quarters = b_.add(b_.read(chosen.quarters), integer(quartersAhead));
    const Value r = b_.read(chosen.rest);
    const Value square = b_.mul(r, r);
    const Value series = polynomial(square, {-1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880});
    const Value sine = b_.mulAdd(b_.mul(r, square), series, r);
    const Value cosine = polynomial(square, {1, -0.5, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800});
    const Value isEven = apply(Arithmetic::Equal, apply(Arithmetic::And, quarters, integer(1)), integer(0));
    return flippedBy(apply(Arithmetic::ShiftLeft, quarters, integer(30)), b_.select(isEven, sine, cosine));
  }

  /// 1 - 2^x for x from -100 to 0, with no cancellation near 0.
  Value oneLessPowerOfTwo(Value x) {
    const Value rounder = real(0x1.8p23 + kExponentBias);
    const Value shifted = b_.add(x, rounder);
    const Value f = b_.sub(x, b_.sub(shifted, rounder));
    const Value scale = powerOfTwo(bitsOf(shifted));
    const Value slope = polynomial(
        f, {-0.693147188, -0.240226498, -0.0555035743, -0.00961823749, -0.00133907394, -0.000154035194});
    return b_.mulAdd(b_.mul(scale, f), slope, b_.sub(real(1), scale));
  }

  /// x * P(x²) / Q(x²), and exactly ±1 past `limit`, which is before rounding could take the quotient over 1.
  Value oddSigmoid(Value x, double limit, Coefficients numerator, Coefficients denominator) {
    const Value square = b_.mul(x, x);
    const Value top = b_.mul(x, polynomial(square, numerator));
    const Value quotient = b_.divideQuickly(top, polynomial(square, denominator));
    return b_.select(b_.less(real(limit * limit), square), withSignOf(x, real(1)), quotient);
  }

  Builder& b_;
  int lanes_;
};

}  // namespace

bool hasVectorFormula(Arithmetic op, DType dtype) {
  using enum Arithmetic;
  constexpr std::array kWritten{Exp, Expm1, Log, Log1p, Tanh, Erf, Sin, Cos, Asin, Acos, Atan};
  return dtype == DType::F32 && std::ranges::count(kWritten, exactOf(op)) > 0;
}

Value vectorFormula(Builder& builder, Arithmetic op, Value x) {
  Formulas formulas(builder, x.type.lanes);
  switch (op) {
    case Arithmetic::Exp: return formulas.exp(x);
    case Arithmetic::Log: return formulas.log(x);
    case Arithmetic::Tanh: return formulas.tanh(x);
    case Arithmetic::Sin: return formulas.sin(x);
    case Arithmetic::Cos: return formulas.cos(x);
    case Arithmetic::Asin: return formulas.asin(x);
    case Arithmetic::Acos: return formulas.acos(x);
    case Arithmetic::Atan: return formulas.atan(x);
    case Arithmetic::Expm1: return formulas.expm1(x);
    case Arithmetic::Log1p: return formulas.log1p(x);
    case Arithmetic::FastExp: return formulas.fastExp(x);
    case Arithmetic::FastTanh: return formulas.fastTanh(x);
    case Arithmetic::FastErf: return formulas.fastErf(x);
    default: return formulas.erf(x);
  }
}

Value widenBfloat(Builder& builder, Value x) { return Formulas(builder, x.type.lanes).widenBfloat(x); }
Value narrowToBfloat(Builder& builder, Value x) { return Formulas(builder, x.type.lanes).narrowToBfloat(x); }
Value narrowToOdd(Builder& builder, Value x) { return Formulas(builder, x.type.lanes).narrowToOdd(x); }

}  // namespace kiln::loop
