#pragma once

#include "schedule/steps.h"

namespace kiln::schedule {

/// Groups a block's nodes by substituting producers into their users, working back from the results.
///
/// A view is substituted into every user. Anything else is substituted only if all its uses are in one group
/// and index it alike, and nothing is computed more often for it; row statistics count as computed once per
/// row. A group takes at most one anchor, whose operands stay in memory.
///
/// The block has no composite operators but attention. Nested blocks are left for the caller.
FusedBlock fuse(const ir::Block& block, bool enabled);

}  // namespace kiln::schedule
