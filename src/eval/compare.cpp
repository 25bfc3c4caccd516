#include "eval/compare.h"

#include <fmt/core.h>

#include <algorithm>

namespace kiln::eval {
namespace {

double defaultTolerance(DType dtype) {
  if (dtype == DType::BF16) return 5e-2;
  return dtype == DType::F16 ? 1e-2 : 1e-4;
}

/// Infinite if a NaN or an infinity is in only one of them.
double relativeError(const std::vector<double>& actual, const std::vector<double>& expected) {
  double error = 0;
  double scale = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isfinite(actual[i]) && std::isfinite(expected[i])) {
      error = std::max(error, std::abs(actual[i] - expected[i]));
      scale = std::max(scale, std::abs(expected[i]));
    } else if (actual[i] != expected[i] && !(std::isnan(actual[i]) && std::isnan(expected[i]))) {
      return INFINITY;
    }
  }
  return error == 0 ? 0 : error / scale;
}

}  // namespace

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

}  // namespace kiln::eval
