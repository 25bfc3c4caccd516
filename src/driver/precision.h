#pragma once

#include "ir/module.h"
#include "schedule/machine.h"

namespace kiln::driver {

/// Lets the machine's products give up as much as was asked for, or as the types of all the module's products
/// allow. Those are read before passes widen 16-bit floats.
void applyPrecision(schedule::Machine& machine, Precision asked, const ir::Module& module);

}  // namespace kiln::driver
