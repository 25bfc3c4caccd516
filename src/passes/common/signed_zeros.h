#pragma once

#include <unordered_set>

#include "ir/module.h"

namespace kiln::passes {

/// The values in which -0 in place of +0 could change more than the sign of a zero in the module's outputs,
/// as it does in a divisor.
std::unordered_set<ir::Value> whereSignOfZeroMatters(const ir::Module& module);

}  // namespace kiln::passes
