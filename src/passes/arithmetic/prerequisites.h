#pragma once

#include "ir/module.h"

// Small rewrites that bring a module into the form in which another pass finds its patterns.

namespace kiln::passes {

/// Merges equal reshapes, transposes, slices and casts of one value. Importers make them anew for each user.
ir::Module mergeEqualViews(const ir::Module& module);

/// Folds constants, and writes each batch norm with constant statistics as a scale and a shift.
ir::Module exposeChannelScales(const ir::Module& module);

/// Moves a constant channel scale back through sums, and if it is positive through relu and max_pool, where
/// that brings it to products with constant weights on every path.
ir::Module hoistChannelScales(const ir::Module& module);

}  // namespace kiln::passes
