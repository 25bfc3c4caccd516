#pragma once

#include "ir/module.h"

namespace kiln::ir {

/// Checks that values and symbols are defined once and before they are used, and that every node has the
/// types that its operator gives. Throws InternalError, since only a bug can make an invalid module.
void verify(const Module& module);

}  // namespace kiln::ir
