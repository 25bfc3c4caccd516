#pragma once

#include "ir/attributes.h"

namespace kiln::ops {

/// An axis in [0, rank), where a negative one counts from the end. Throws ModelError if there is none such.
int64_t normalizeAxis(int64_t axis, int64_t rank);
/// Normalises each axis and keeps their order. Throws ModelError if one is repeated.
ir::Integers normalizeAxes(const ir::Integers& axes, int64_t rank);
/// first, first + 1, ..., end - 1
ir::Integers axisRange(int64_t first, int64_t end);

}  // namespace kiln::ops
