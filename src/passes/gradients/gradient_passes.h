#pragma once

#include "ir/module.h"

namespace kiln::passes {

/// Adds an output for each float input: the gradient of the sum of all float outputs, by reverse mode.
/// Throws ModelError, naming the operator, if one between an input and an output has no derivative.
ir::Module firstOrderGradient(const ir::Module& module);

/// Replaces each with_gradient by its value, and drops what only gradients would have needed.
ir::Module dropGradientMarks(const ir::Module& module);

/// Turns constants of all zeros or all ones into broadcasts, which take no memory, and drops additions of
/// zeros and multiplications by ones. An output that is zero may change its sign.
ir::Module lazyGradientInit(const ir::Module& module);

}  // namespace kiln::passes
