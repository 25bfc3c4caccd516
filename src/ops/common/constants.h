#pragma once

#include "ir/value.h"

namespace kiln::ops {

/// Constants of rank 0, converted as by a cast.
ir::Value scalar(DType dtype, double value);
ir::Value integerScalar(DType dtype, int64_t value);

/// The element of a constant that has exactly one. A large integer is rounded.
std::optional<double> soleElement(const ir::Value& value);

}  // namespace kiln::ops
