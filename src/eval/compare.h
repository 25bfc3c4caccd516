#pragma once

#include <cmath>
#include <optional>
#include <string>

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

}  // namespace kiln::eval
