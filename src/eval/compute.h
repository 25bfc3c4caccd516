#pragma once

#include "eval/environment.h"
#include "ir/op.h"

namespace kiln::eval {

/// A new row-major tensor.
Tensor materialize(const ir::Compute& compute, const Environment& environment);

/// A view of an operand, if the result only picks its elements at fixed steps.
std::optional<Tensor> viewOf(const ir::Compute& compute, const Environment& environment);

}  // namespace kiln::eval
