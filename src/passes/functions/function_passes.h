#pragma once

#include "ir/module.h"

// Rewrites of functions, function values and control flow. What cleanup_passes.h promises holds for them too.

namespace kiln::passes {

/// Replaces calls by the callee's body, and drops the functions that this leaves without a use. A call stays
/// if the callee is recursive, has a "backend" or has "inline" set to "never", if it is certain to fail, or
/// if the module has already grown by very much.
ir::Module inlineCalls(const ir::Module& module);

/// Turns each closure into a global function that takes what it captured as its first parameters.
ir::Module liftLambdas(const ir::Module& module);

/// Turns each global function that is used as a value into a closure that calls it.
ir::Module etaExpand(const ir::Module& module);

/// Removes the global functions that main cannot reach.
ir::Module removeUnusedFunctions(const ir::Module& module);

/// Does what can be done before the inputs are known: folds constants, takes the branch of a constant `if`,
/// applies known function values, and unfolds calls with constant arguments and short loops, within a budget.
ir::Module partiallyEvaluate(const ir::Module& module);

/// Adds a `kill` after the last use of each value that is no result of its block.
ir::Module manifestLifetimes(const ir::Module& module);

/// What `compile` starts with. Leaves no region, `kill` or function value, and only the calls that cannot
/// be inlined, such as those of a back end's regions. Throws ModelError for a function value that is known
/// only at run time.
ir::Module resolveFunctions(const ir::Module& module);

}  // namespace kiln::passes
