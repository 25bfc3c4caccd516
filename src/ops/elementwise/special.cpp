// Functions of single floats whose plain formulas are wrong at exact points or in a tail.

#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <ranges>

#include "ops/common/broadcast.h"
#include "ops/common/formulas.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/floats.h"
#include "ops/gradients/backward.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;

namespace {

/// Chebyshev fits of erfc(x) * exp(x²) * (x + 3) in (x - 3) / (x + 3), lowest power first. They hold from 0.5
/// to where erfc underflows.
constexpr std::array kSingleErfcFit{1.07400691,      -0.883394476,   0.590228255,    -0.31046639,
                                    0.119530217,     -0.0268360862,  -0.00123384067, 0.003065437,
                                    -0.000469636524, -0.000303529128};
constexpr std::array kDoubleErfcFit{
    1.0740069070883398,     -0.8833944531698836,     0.5902283571041016,     -0.3104672619005649,
    0.11952776128730747,    -0.026827234624582055,   -0.0012124166276355043, 0.0030340620029560457,
    -0.0005483096867629285, -0.0002767778616708319,  0.00010756145711510314, 3.0398236165235784e-05,
    -1.747048604527422e-05, -4.7494012485165386e-06, 2.765383852968009e-06,  9.989851670020434e-07,
    -4.085173587568932e-07, -2.3290737313166647e-07, 4.756155737758757e-08,  4.890567107401972e-08,
    -2.776346214410588e-09, -6.510960009692507e-09};

/// The logarithm of 2 to base 10, in two parts. The first is multiplied by any exponent exactly.
constexpr double kLog10Of2High = 0x1.344p-2;
constexpr double kLog10Of2Low = 4.605038981195213738894724493e-6;

/// x = 2^exponent * exp(rest), with `rest` near 0. Where log(x) is not finite, that is the rest.
struct SplitLogarithm {
  Scalar exponent;
  Scalar rest;
};

SplitLogarithm splitLogarithm(const Scalar& x) {
  constexpr double kRootOfHalf = std::numbers::sqrt2 / 2;
  const bool isDouble = x.dtype() == DType::F64;
  const DType integer = isDouble ? DType::I64 : DType::I32;
  const int fractionBits = isDouble ? 52 : 23;
  const auto number = [&](double value) { return constant(x.dtype(), value); };

  const Scalar isDenormal = ir::less(x, number(isDouble ? 0x1p-1022 : 0x1p-126));
  const Scalar bits = ir::bitcast(integer, ir::select(isDenormal, x * std::ldexp(1, fractionBits), x));
  const Scalar origin =
      integerConstant(integer, isDouble ? std::bit_cast<int64_t>(kRootOfHalf)
                                        : std::bit_cast<int32_t>(static_cast<float>(kRootOfHalf)));
  const Scalar shift = integerConstant(integer, fractionBits);
  const Scalar power = ir::apply(Arithmetic::ShiftRight, {bits - origin, shift});
  const Scalar fraction = ir::bitcast(x.dtype(), bits - ir::apply(Arithmetic::ShiftLeft, {power, shift}));
  const Scalar isOrdinary = both(ir::less(number(0), x), ir::less(x, number(INFINITY)));
  return {ir::cast(x.dtype(), power) - zeroUnless(isDenormal, number(fractionBits)),
          ir::apply(Arithmetic::Log, {ir::select(isOrdinary, fraction, x)})};
}

Scalar binaryLogarithm(const Scalar& x) {
  const auto [exponent, rest] = splitLogarithm(x);
  return exponent + rest * std::numbers::log2e;
}

Scalar decimalLogarithm(const Scalar& x) {
  const auto [exponent, rest] = splitLogarithm(x);
  return exponent * kLog10Of2High + (exponent * kLog10Of2Low + rest * std::numbers::log10e);
}

Scalar polynomialOf(const Scalar& x, std::span<const double> coefficients) {
  Scalar sum;
  for (const double term : std::views::reverse(coefficients))
    sum = sum ? sum * x + term : constant(x.dtype(), term);
  return sum;
}

Scalar complementaryError(const Scalar& x) {
  const bool isDouble = x.dtype() == DType::F64;
  const auto number = [&](double value) { return constant(x.dtype(), value); };
  const auto decay = [](const Scalar& power) { return ir::apply(Arithmetic::Exp, {-power}); };
  const Scalar size = ir::min(magnitude(x), number(isDouble ? 28 : 11));
  // The square of `coarse` is exact. The rounding error of x² itself would be multiplied by x².
  const Scalar coarse = floorOf(size * 64) * (1.0 / 64);
  const Scalar fit =
      polynomialOf((size - 3) / (size + 3), isDouble ? std::span<const double>(kDoubleErfcFit)
                                                     : std::span<const double>(kSingleErfcFit));
  const Scalar tail = fit / (size + 3) * decay((size - coarse) * (size + coarse)) * decay(coarse * coarse);
  return ir::select(ir::less(x, number(0.5)), number(1) - ir::apply(Arithmetic::Erf, {x}), tail);
}

}  // namespace

const Op kLog2{.name = "log2",
               .doc = "The logarithm to base 2, exact for its powers.",
               .operands = {"x"},
               .traits = Trait::Elementwise,
               .compute = activation<binaryLogarithm>,
               .derivative = byFormula<[](In g, In x, In) { return g / (x * std::numbers::ln2); }>};
const Op kLog10{.name = "log10",
                .doc = "The logarithm to base 10, exact for its powers.",
                .operands = {"x"},
                .traits = Trait::Elementwise,
                .compute = activation<decimalLogarithm>,
                .derivative = byFormula<[](In g, In x, In) { return g / (x * std::numbers::ln10); }>};
const Op kErfc{.name = "erfc",
               .doc = "1 - erf(x), accurate for a large x.",
               .operands = {"x"},
               .traits = Trait::Elementwise,
               .compute = activation<complementaryError>,
               .derivative = [](const Backward& b) -> Value { return -Term(b.builder, ofErf(b)); }};

extern const Family kSpecialFunctions{"Elementwise", {&kLog2, &kLog10, &kErfc}};

}  // namespace kiln::ops
