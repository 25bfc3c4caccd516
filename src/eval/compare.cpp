#include "eval/compare.h"

#include <fmt/core.h>

#include <algorithm>

namespace kiln::eval {
namespace {

constexpr double kFloat32Tolerance = 1e-4;
/// No element may be off by more than this many times the most that a variant is.
constexpr double kLargestErrorFactor = 4;
/// Two variants say little about a few elements, so the allowance grows by this over the root of their
/// number.
constexpr double kAllowanceForFew = 3;

bool areSame(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// How far the farthest variant is from each element. Infinite if they differ in what is finite.
std::vector<double> spreadOf(const Estimate& estimate, const std::vector<double>& values) {
  std::vector<double> spread(values.size());
  for (const Tensor& variant : estimate.variants) {
    const std::vector<double> varied = variant.toFloats();
    for (size_t i = 0; i < values.size(); ++i) {
      if (areSame(varied[i], values[i])) continue;
      const double apart = std::abs(varied[i] - values[i]);
      spread[i] = std::isnan(apart) ? INFINITY : std::max(spread[i], apart);
    }
  }
  return spread;
}

struct Extent {
  double largest = 0;
  /// From the mean.
  double distance = 0;
};

Extent extentOfFinite(const std::vector<double>& values) {
  Extent extent;
  double count = 0;
  double sum = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    extent.largest = std::max(extent.largest, std::abs(value));
    sum += value;
    ++count;
  }
  for (const double value : values) {
    if (std::isfinite(value)) extent.distance += (value - sum / count) * (value - sum / count);
  }
  extent.distance = extent.distance > 0 ? std::sqrt(extent.distance) : extent.largest * std::sqrt(count);
  return extent;
}

double ratio(double part, double whole) { return part == 0 ? 0 : part / whole; }

/// Infinite if a NaN or an infinity is in only one of them.
double relativeError(const std::vector<double>& actual, const std::vector<double>& expected) {
  double error = 0;
  double scale = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isfinite(actual[i]) && std::isfinite(expected[i])) {
      error = std::max(error, std::abs(actual[i] - expected[i]));
      scale = std::max(scale, std::abs(expected[i]));
    } else if (!areSame(actual[i], expected[i])) {
      return INFINITY;
    }
  }
  return error == 0 ? 0 : error / scale;
}

}  // namespace

double defaultTolerance(DType dtype) {
  if (dtype == DType::BF16) return 5e-2;
  return dtype == DType::F16 ? 1e-2 : kFloat32Tolerance;
}

double toleranceAt(Precision precision, DType dtype) {
  return std::max(defaultTolerance(dtype), defaultTolerance(floatAsAccurateAs(precision)));
}

Comparison compare(const Tensor& actual, const Tensor& expected, std::optional<double> tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return {false, INFINITY, fmt::format("{} against {}", actual.typeString(), expected.typeString())};
  }
  const double error = relativeError(actual.toFloats(), expected.toFloats());
  if (!isFloat(actual.dtype())) {
    return {actual.toIntegers() == expected.toIntegers(), error, "compared exactly"};
  }
  const double limit = tolerance.value_or(defaultTolerance(actual.dtype()));
  return {error <= limit, error, fmt::format("relative error {:.2g}, limit {:.2g}", error, limit)};
}

Deviation measure(const Tensor& actual, const Estimate& expected) {
  const std::vector<double> given = actual.toFloats();
  const std::vector<double> values = expected.value.toFloats();
  const std::vector<double> spread = spreadOf(expected, values);
  const Extent extent = extentOfFinite(values);
  const double slack = isFloat(actual.dtype()) ? kFloat32Tolerance * extent.largest : 0;
  double largestError = 0;
  double largestSpread = 0;
  double errorSquares = 0;
  double excessSquares = 0;
  double spreadSquares = 0;
  double varying = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isinf(spread[i])) continue;
    largestSpread = std::max(largestSpread, spread[i]);
    spreadSquares += spread[i] * spread[i];
    varying += spread[i] > 0 ? 1 : 0;
    if (areSame(given[i], values[i])) continue;
    const double error = std::abs(given[i] - values[i]);
    if (!std::isfinite(error)) return {};
    const double excess = std::max(error - slack - spread[i], 0.0);
    largestError = std::max(largestError, error);
    errorSquares += error * error;
    excessSquares += excess * excess;
  }
  const double allowance = 1 + kAllowanceForFew / std::sqrt(std::max(varying, 1.0));
  bool isWithin = largestError <= slack + kLargestErrorFactor * largestSpread &&
                  std::sqrt(excessSquares) <= allowance * std::sqrt(spreadSquares);
  // A double does not hold every integer.
  if (!isFloat(actual.dtype()) && varying == 0)
    isWithin = isWithin && actual.toIntegers() == expected.value.toIntegers();
  return {isWithin, ratio(largestError, extent.largest), ratio(largestSpread, extent.largest),
          ratio(std::sqrt(errorSquares), extent.distance)};
}

Comparison compare(const Tensor& actual, const Estimate& expected, const Deviation& deviation,
                   double tolerance) {
  const bool isReal = isFloat(actual.dtype());
  const bool matches = deviation.isWithinRounding || (isReal && deviation.error <= tolerance);
  if (expected.variants.empty() && !isReal) return {matches, deviation.error, "compared exactly"};
  const std::string limit = expected.variants.empty()
                                ? fmt::format("limit {:.2g}", tolerance)
                                : fmt::format("{} the {:.2g} that rounding explains",
                                              matches ? "like" : "unlike", deviation.rounding);
  return {matches, deviation.error, fmt::format("relative error {:.2g}, {}", deviation.error, limit)};
}

}  // namespace kiln::eval
