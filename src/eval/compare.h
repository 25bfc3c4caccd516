#pragma once

#include <cmath>
#include <optional>
#include <string>

#include "eval/rounding.h"
#include "support/precision.h"
#include "support/tensor.h"

namespace kiln::eval {

struct Comparison {
  bool matches = false;
  /// max |actual - expected| / max |expected|
  double error = INFINITY;
  std::string explanation;
};

/// Integers must be equal. Floats match when NaNs and infinities agree and the error is within `tolerance`,
/// whose default depends on the dtype.
Comparison compare(const Tensor& actual, const Tensor& expected, std::optional<double> tolerance = {});

double defaultTolerance(DType dtype);
/// The same for a result of products that have this precision.
double toleranceAt(Precision precision, DType dtype);

/// How a tensor lies to an estimate. Distances are Euclidean, and leave out what is not finite.
struct Deviation {
  /// It is no farther from the value than the variants are, give or take.
  bool isWithinRounding = false;
  /// max |actual - value| / max |value|. Infinite if a NaN or an infinity is in only one of them.
  double error = INFINITY;
  /// The same for the variants.
  double rounding = 0;
  /// The distance from the value, as a share of the value's distance from its own mean.
  double distance = INFINITY;
};

/// The shapes must be equal.
Deviation measure(const Tensor& actual, const Estimate& expected);

/// Matches what `compare` does, and also whatever is within rounding. Floats of different dtypes may match.
Comparison compare(const Tensor& actual, const Estimate& expected, const Deviation& deviation,
                   double tolerance);

}  // namespace kiln::eval
