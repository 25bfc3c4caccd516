#pragma once

#include "ir/op.h"

namespace kiln::ops {

/// Of the square matrices in the last two axes, by elimination with partial pivoting.
extern const ir::Op kDeterminant;

}  // namespace kiln::ops
