#pragma once

#include "ir/op.h"

namespace kiln::ops {

/// Its first operand, with the gradient of its second.
extern const ir::Op kWithGradient;

}  // namespace kiln::ops
