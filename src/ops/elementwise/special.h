#pragma once

#include "ir/builder.h"

// Functions of single floats whose plain formulas are wrong at exact points or in a tail.

namespace kiln::ops {

/// Both give whole numbers for the powers of their base.
extern const ir::Op kLog2, kLog10;
/// 1 - erf(x), with its relative accuracy for a large x.
extern const ir::Op kErfc;

}  // namespace kiln::ops
