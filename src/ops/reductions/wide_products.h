#pragma once

#include "ops/routine_kinds.h"

namespace kiln::ops {

/// Running products of floats that come out as if each factor went into one float64 in turn, however the
/// factors are grouped. Plain products would not: a stretch can overflow though no running product does, as
/// after a zero.
Totals wideProducts(DType dtype);

}  // namespace kiln::ops
