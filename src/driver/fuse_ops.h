#pragma once

#include "ir/module.h"

namespace kiln::driver {

constexpr int64_t kDefaultFusedDepth = 256;

/// Shows the groups that schedule::fuse makes of this module, as fused regions of 2 to `maxDepth` nodes and
/// one result. Fused regions that are already there are formed anew. Throws InputError if `maxDepth` is
/// below 1.
///
/// The nodes stay as they are written, each in one place. So a view that several groups read stands alone,
/// and a composite goes with its last step, or stands alone if an earlier group of its steps holds an anchor.
ir::Module fuseOps(const ir::Module& module, int64_t maxDepth);

}  // namespace kiln::driver
