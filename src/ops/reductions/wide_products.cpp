// A stretch's product is a mantissa and an exponent, so it neither overflows nor vanishes. A running product
// that does either stays infinite or zero, so a stretch also has two bounds on the exponent of what comes
// before it: below one the running product vanishes on the way, and from the other on it overflows.

#include "ops/reductions/wide_products.h"

#include <cmath>

#include "ops/common/formulas.h"

namespace kiln::ops {

using namespace ir;

namespace {

enum ProductPart : uint8_t { kMantissa, kExponent, kVanishesBelow, kOverflowsFrom };

constexpr int64_t kMantissaBits = 52;
constexpr int64_t kExponentField = 0x7ff;
constexpr int64_t kExponentBias = 1023;
constexpr int64_t kOverflowingExponent = 1024;
/// The bounds leave out the mantissas, and so lose up to 1 at each level of grouping. With this margin below
/// the smallest float64, nothing vanishes too early.
constexpr int64_t kLeastExponent = -1075 - 32;
/// Stands for the exponents of infinity and zero. Nothing comes back from this far.
constexpr int64_t kFarExponent = 4096;
/// Enough to make a denormal number normal.
constexpr int kDenormalShift = 64;

Scalar exponentConstant(int64_t value) { return integerConstant(DType::I32, value); }

Scalar heldBetween(const Scalar& value, const Scalar& lowest, const Scalar& highest) {
  return ir::min(ir::max(value, lowest), highest);
}

Scalar twoToThe(const Scalar& exponent) {
  const Scalar field = ir::cast(DType::I64, exponent + kExponentBias);
  return ir::bitcast(DType::F64, ir::apply(Arithmetic::ShiftLeft, {field, indexValue(kMantissaBits)}));
}

Scalars productOfOne(const Scalars& element) {
  const Scalar x = ir::cast(DType::F64, element[0]);
  const Scalar isDenormal = ir::less(magnitude(x), constant(DType::F64, 0x1p-1022));
  const Scalar bits = ir::bitcast(DType::I64, ir::select(isDenormal, x * std::ldexp(1.0, kDenormalShift), x));
  const Scalar field =
      both(ir::cast(DType::I32, ir::apply(Arithmetic::ShiftRight, {bits, indexValue(kMantissaBits)})),
           exponentConstant(kExponentField));
  const Scalar isOrdinary = both(negation(isZero(field)), ir::less(field, exponentConstant(kExponentField)));
  const Scalar mantissa =
      ir::bitcast(DType::F64, either(both(bits, indexValue(~(kExponentField << kMantissaBits))),
                                     indexValue(kExponentBias << kMantissaBits)));
  const Scalar exponent =
      ir::select(isOrdinary, field - kExponentBias - zeroUnless(isDenormal, exponentConstant(kDenormalShift)),
                 ir::select(isZero(field), exponentConstant(-kFarExponent), exponentConstant(kFarExponent)));
  return {ir::select(isOrdinary, mantissa, x), exponent, exponentConstant(kLeastExponent) - exponent,
          exponentConstant(kOverflowingExponent) - exponent};
}

Scalars joinProducts(const Scalars& a, const Scalars& b) {
  const Scalar mantissa = a[kMantissa] * b[kMantissa];
  const Scalar carries = ir::lessEqual(constant(DType::F64, 2), magnitude(mantissa));
  const Scalar exponent = a[kExponent] + b[kExponent] + ir::cast(DType::I32, carries);
  const auto boundOf = [&](ProductPart part) {
    return heldBetween(b[part] - a[kExponent], a[kVanishesBelow], a[kOverflowsFrom]);
  };
  return {ir::select(carries, mantissa * 0.5, mantissa),
          heldBetween(exponent, exponentConstant(-kFarExponent), exponentConstant(kFarExponent)),
          boundOf(kVanishesBelow), boundOf(kOverflowsFrom)};
}

/// A row starts from 1, whose exponent is 0.
Scalar valueOfProduct(const Scalars& total) {
  const Scalar& mantissa = total[kMantissa];
  const Scalar zero = exponentConstant(0);
  const Scalar half = ir::apply(Arithmetic::ShiftRight, {total[kExponent], exponentConstant(1)});
  return ir::select(ir::less(zero, total[kVanishesBelow]), mantissa * 0.0,
                    ir::select(ir::lessEqual(total[kOverflowsFrom], zero), mantissa * INFINITY,
                               mantissa * twoToThe(half) * twoToThe(total[kExponent] - half)));
}

}  // namespace

Totals wideProducts(DType dtype) {
  return {.identity = {constant(DType::F64, 1), exponentConstant(0), exponentConstant(kLeastExponent),
                       exponentConstant(kOverflowingExponent)},
          .of = productOfOne,
          .join = joinProducts,
          .result = [=](const Scalars& total) { return ir::cast(dtype, valueOfProduct(total)); }};
}

}  // namespace kiln::ops
