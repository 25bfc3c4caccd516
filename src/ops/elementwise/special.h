#pragma once

#include "ir/builder.h"

// Functions of single floats whose plain formulas are wrong at exact points or in a tail.

namespace kiln::ops {

extern const ir::Op kLog2, kLog10, kErfc;

}  // namespace kiln::ops
