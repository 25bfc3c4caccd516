#pragma once

#include "ir/op.h"

namespace kiln::ops {

extern const ir::Op kNegativeLogLikelihood;

}  // namespace kiln::ops
