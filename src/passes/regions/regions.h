#pragma once

#include <functional>
#include <span>

#include "passes/common/rewriter.h"

// What the passes that regroup the nodes of a block share.

namespace kiln::passes {

/// Whether the node is a region that belongs to an external back end.
bool isBackendRegion(const ir::Node& node);

/// Removes dead nodes and `kill`s, and applies `transform` to each block, after those inside it. What belongs
/// to an external back end is left alone. The transform must define the values that later nodes use.
ir::Module transformBlocks(const ir::Module& module, const std::function<ir::Block(ir::Block)>& transform);

/// A region that stands for some nodes of a block, given in order, which define no symbols. It makes the very
/// values that the rest of the block uses, as `uses` tells. A member that is a region gives up its nodes.
ir::Node makeRegion(const ir::Block& block, std::span<const size_t> members,
                    const std::unordered_map<ir::Value, Uses>& uses, ir::Attributes attributes);

}  // namespace kiln::passes
