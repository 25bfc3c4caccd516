#pragma once

#include <functional>
#include <string>

#include "ir/module.h"

// Rewrites that group nodes into regions. What cleanup_passes.h promises holds for them too. A region with
// the attribute "kind" = "fused" shows a group of the fuser, and one with a "backend" is that back end's.

namespace kiln::passes {

/// Replaces each region that `chosen` accepts by its nodes.
ir::Module dissolveRegions(const ir::Module& module, const std::function<bool(const ir::Node&)>& chosen);

/// Replaces each fused region by its nodes.
ir::Module defuseOps(const ir::Module& module);

/// Whether a back end takes a node.
using Claim = std::function<bool(const ir::Node&)>;

/// Puts each node that `claims` accepts into a region of its own for `backend`. It is asked about the nodes
/// that have a definition and belong to no back end yet. Throws InputError if the name is empty.
ir::Module annotateTarget(const ir::Module& module, const std::string& backend, const Claim& claims);

/// Accepts the operators of these names. One such as "matmul:float32" also names the dtype of the result.
/// Throws InputError for an unknown operator or dtype.
Claim claimByName(const std::vector<std::string>& names);

/// Merges regions of one back end where one uses the other's result. Afterwards, merging any two more of
/// them would make a cycle.
ir::Module mergeCompilerRegions(const ir::Module& module);

/// Turns each region of a back end into a call of a new global function, which has the region's attributes
/// and is named after the back end. Constants stay inside, and are not copied.
ir::Module partitionGraph(const ir::Module& module);

}  // namespace kiln::passes
