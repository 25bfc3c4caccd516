#pragma once

#include <optional>

#include "schedule/anchor.h"
#include "schedule/backend.h"
#include "schedule/bundles.h"
#include "schedule/gpu/product.h"

namespace kiln::schedule::gpu {

/// Adds the launches that carry out a group to the plan. If `reader` is given, it runs later and nothing else
/// reads the result, so it may be changed to do the last of the work itself.
void scheduleGroup(Plan& plan, const Group& group, Group* reader = nullptr);

/// The same for a node that is defined by a routine.
void scheduleRoutine(Plan& plan, const ir::Node& node);

/// Tiles of the result, over chunks of both factors that pass through shared memory.
void scheduleContraction(Plan& plan, const Group& group, const Contraction& contraction, Group* reader);

/// The same for products with packed weights.
void scheduleBundle(Plan& plan, const Bundle& bundle);

/// Calls `untiled` for so few rows that staging the weights gains nothing, and `tiled` for more. If that
/// depends on the run it calls both, and their launches get conditions.
void scheduleByRows(Plan& plan, const Product& product, const std::function<void()>& untiled,
                    const std::function<void(bool isOnly)>& tiled);
void launchTiles(Plan& plan, Product product, Group* reader);

/// If the group's one reduction is so long, and its rows so few, that most of the GPU would idle: a group
/// that reduces pieces of it, and one that finishes from those.
std::optional<std::pair<Group, Group>> splitReduction(Plan& plan, const Group& group);

// These write a group into a kernel and describe what they did, or write nothing if it does not suit them.

/// Any group: a thread for each vector of results, or a team for each row.
std::string writeLoops(KernelWriter& writer, const Group& group);

/// An elementwise group that reads along one axis and stores along another, in tiles.
std::optional<std::string> writeTranspose(KernelWriter& writer, const Group& group);

/// Threads along the channel, each with a run of outputs that share the loads of their windows.
std::optional<std::string> writeWindow(KernelWriter& writer, const Group& group, const Window& window);

}  // namespace kiln::schedule::gpu
