#pragma once

#include "ir/scalar.h"

namespace kiln::schedule {

/// If `cast` rounds a float32, adds a zero point and saturates to a byte, as `quantize` does, a formula for
/// the same result that needs no rounding and no conversion. Otherwise null.
ir::Scalar quickRounding(const ir::Scalar& cast);

}  // namespace kiln::schedule
