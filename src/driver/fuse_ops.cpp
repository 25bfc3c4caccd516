#include "driver/fuse_ops.h"

#include <algorithm>

#include "passes/cleanup/cleanup_passes.h"
#include "passes/regions/region_passes.h"
#include "passes/regions/regions.h"
#include "schedule/fusion.h"

namespace kiln::driver {
namespace {

/// Says which group the fuser puts each node of a module into.
class Grouping {
 public:
  /// The fuser sees only the steps of composites, and reports origins. So each node gets an origin of its
  /// own.
  explicit Grouping(const ir::Module& module) {
    const ir::Module labelled = passes::transformBlocks(module, [](ir::Block block) {
      for (ir::Node& node : block.nodes) node.origin = labelOf(node);
      return block;
    });
    passes::transformBlocks(passes::foldConstants(passes::expandComposites(labelled)), [&](ir::Block block) {
      for (const schedule::Step& step : schedule::fuse(block, /*enabled=*/true).steps) {
        if (const auto* group = std::get_if<schedule::Group>(&step)) add(*group);
      }
      return block;
    });
  }

  bool areTogether(const ir::Node& first, const ir::Node& second) const {
    return resultOfGroup(first) != nullptr && resultOfGroup(first) == resultOfGroup(second);
  }

 private:
  struct Place {
    ir::Value groupResult;
    bool hasAnchor = false;
  };

  static std::string labelOf(const ir::Node& node) {
    if (node.outputs.size() != 1 || !node.blocks.empty() || !node.defines.empty()) return "";
    return std::to_string(reinterpret_cast<uintptr_t>(node.outputs[0].get()));
  }

  void add(const schedule::Group& group) {
    for (const std::string& label : group.origins) {
      if (label.empty()) continue;
      Place& place = places_[label];
      place = place.hasAnchor ? Place{nullptr, true} : Place{group.result, group.anchorOrder.has_value()};
    }
  }

  ir::Value resultOfGroup(const ir::Node& node) const {
    const auto found = places_.find(labelOf(node));
    return found != places_.end() ? found->second.groupResult : nullptr;
  }

  std::unordered_map<std::string, Place> places_;
};

/// Goes from the last node to the first, and puts each into the region that holds all its users, if the fuser
/// does. A region runs where its last node did, so no two can form a cycle.
ir::Block withFusedRegions(ir::Block block, const Grouping& grouping, int64_t maxDepth) {
  using Members = std::vector<size_t>;
  std::vector<Members> regions(block.nodes.size());
  // Null for a value that is needed in more than one place.
  std::unordered_map<ir::Value, Members*> users;
  for (const ir::Value& result : block.results) users[result] = nullptr;
  for (size_t position = block.nodes.size(); position-- > 0;) {
    const ir::Node& node = block.nodes[position];
    Members* region = node.outputs.empty() ? nullptr : users[node.outputs[0]];
    if (region == nullptr || std::ssize(*region) >= maxDepth ||
        !grouping.areTogether(node, block.nodes[region->front()]))
      region = &regions[position];
    region->push_back(position);
    forEachUse(node, [&](const ir::Value& value) {
      Members*& user = users.try_emplace(value, region).first->second;
      if (user != region) user = nullptr;
    });
  }

  const auto uses = passes::usesIn(block);
  std::vector<ir::Node> nodes;
  for (Members& members : regions) {
    std::ranges::reverse(members);
    if (members.size() == 1) nodes.push_back(block.nodes[members[0]]);
    if (members.size() > 1) nodes.push_back(passes::makeRegion(block, members, uses, {{"kind", "fused"}}));
  }
  block.nodes = std::move(nodes);
  return block;
}

}  // namespace

ir::Module fuseOps(const ir::Module& module, int64_t maxDepth) {
  if (maxDepth < 1) throw InputError("max_depth must be at least 1, not {}", maxDepth);
  const ir::Module plain = passes::defuseOps(module);
  const Grouping grouping(plain);
  return passes::transformBlocks(
      plain, [&](ir::Block block) { return withFusedRegions(std::move(block), grouping, maxDepth); });
}

}  // namespace kiln::driver
