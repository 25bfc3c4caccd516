#pragma once

#include <cstdint>
#include <string_view>

#include "support/dtype.h"

namespace kiln {

/// How accurate the factors of a product must be, from the strictest: as float32, as TensorFloat-32 measured
/// against the norms of the row and the column, and as bfloat16. Artifacts store these numbers.
enum class Precision : uint8_t { Highest, High, Medium };

std::string_view nameOf(Precision precision);
/// Throws InputError for any other name.
Precision precisionNamed(std::string_view name);

/// What a float type's own accuracy asks for, and the way back.
Precision precisionOf(DType dtype);
DType floatAsAccurateAs(Precision precision);

}  // namespace kiln
