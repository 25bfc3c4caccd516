#pragma once

#include <cstddef>
#include <cstdint>

#include "support/dtype.h"

// Single elements of any dtype, at any alignment, with the conversion rules of the IR: floats round to
// nearest even, float to integer saturates with NaN giving 0, and integers wrap.
// An integer travels as an int64_t (a u64 as its bits) and a float as a double.

namespace kiln {

double readFloat(DType type, const std::byte* at);
int64_t readInteger(DType type, const std::byte* at);
void writeFloat(DType type, std::byte* at, double value);
void writeInteger(DType type, std::byte* at, int64_t value);

/// The nearest value of a float type.
double roundTo(DType type, double value);
/// The value that an integer or bool type keeps.
int64_t wrapTo(DType type, int64_t value);
/// Converts to an integer or bool type.
int64_t saturateTo(DType type, double value);

/// The ends of an integer or bool type's range.
int64_t lowestInteger(DType type);
int64_t highestInteger(DType type);

}  // namespace kiln
