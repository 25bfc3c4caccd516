#include <algorithm>

#include "passes/regions/node_groups.h"
#include "passes/regions/region_passes.h"
#include "passes/regions/regions.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// A region that finds out the size of a result stays as it is, since that size has another symbol outside.
bool canMerge(const Node& node) { return isBackendRegion(node) && node.defines.empty(); }

// One pass is enough. If two regions cannot merge, some way between them leads through a node that is not
// their back end's, and no later merge removes that way.
Block mergeRegions(Block block) {
  if (std::ranges::count_if(block.nodes, canMerge) < 2) return block;
  NodeGroups groups;
  for (const Node& node : block.nodes) {
    for (const size_t producer : groups.add(node)) {
      const Node& other = block.nodes[producer];
      if (canMerge(node) && canMerge(other) && node.attributes == other.attributes)
        groups.joinProducer(producer);
    }
  }
  const auto uses = usesIn(block);
  std::vector<Node> nodes;
  for (const std::vector<size_t>& members : groups.inOrder()) {
    Node& first = block.nodes[members.front()];
    nodes.push_back(members.size() == 1 ? std::move(first)
                                        : makeRegion(block, members, uses, first.attributes));
  }
  block.nodes = std::move(nodes);
  return block;
}

}  // namespace

Module mergeCompilerRegions(const Module& module) { return transformBlocks(module, mergeRegions); }

}  // namespace kiln::passes
