#pragma once

#include "ir/module.h"

namespace kiln::passes {

/// Removes the function values from a module that has no closures and no regions. A function that takes some
/// gets a copy for each combination that it is given, and one that returns some is inlined. Functions that
/// main does not reach are dropped. Throws ModelError for a function value that is known only at run time.
ir::Module specializeCalls(const ir::Module& module);

}  // namespace kiln::passes
