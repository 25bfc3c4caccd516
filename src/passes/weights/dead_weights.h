#pragma once

#include "ir/module.h"

namespace kiln::passes {

/// Training leaves denormal weights in channels that have died, and Intel's CPUs multiply those very
/// slowly. This makes them zeros, in the float32 constants of a product and of the scales and shifts
/// that follow it. A constant keeps them if they are few, or if its other numbers are tiny too.
ir::Module flushDeadWeights(const ir::Module& module);

}  // namespace kiln::passes
