#include <algorithm>
#include <array>

#include "ir/structure.h"
#include "ops/algebra/matmul.h"
#include "ops/movement/concat.h"
#include "ops/windows/conv.h"
#include "ops/windows/pool.h"
#include "passes/functions/function_passes.h"
#include "passes/regions/region_passes.h"
#include "passes/regions/regions.h"
#include "sym/bounds.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// From the easiest to fuse to the hardest.
enum class Role : uint8_t { View, Elementwise, Reduction, Anchor, Unfused };

constexpr std::array kAnchors{&ops::kMatMul,  &ops::kWideningMatMul, &ops::kMixedMatMul,
                              &ops::kConv,    &ops::kConvTranspose,  &ops::kMaxPool,
                              &ops::kSumPool, &ops::kAvgPool};

Role roleOf(const Node& node) {
  if (node.is(kRequire)) return Role::View;
  if (isStructural(*node.op) || node.op->routine != nullptr || node.is(ops::kConcat)) return Role::Unfused;
  if (std::ranges::count(kAnchors, node.op) > 0) return Role::Anchor;
  Role role = Role::View;
  if (node.op->expand != nullptr) {
    Builder builder;
    expand(builder, node);
    for (const Node& step : builder.finish({}, {}).nodes) role = std::max(role, roleOf(step));
    return role;
  }
  visit(computeOf(node).body, [&](const Scalar& scalar) {
    if (scalar->kind == ScalarNode::Kind::Load) return;
    role = std::max(role, scalar->kind == ScalarNode::Kind::Reduce ? Role::Reduction : Role::Elementwise);
  });
  return role;
}

struct Group {
  /// From the last to the first.
  std::vector<size_t> members;
  /// The hardest role among them.
  Role role = Role::View;
};

/// Where a value is needed.
struct Demand {
  /// The one group that uses it. Null if it has to be in memory.
  Group* group = nullptr;
  /// Whether some user would compute an element of it several times.
  bool isRepeated = false;
};

/// Goes from the last node to the first, and puts each into the group that holds all its users. A group runs
/// where its last node did, so no two can form a cycle.
class Fuser {
 public:
  Fuser(const Block& block, int64_t maxDepth)
      : block_(block), maxDepth_(maxDepth), groups_(block.nodes.size()) {}

  std::vector<Node> run() {
    for (const Value& result : block_.results) demands_[result] = {};
    for (size_t position = block_.nodes.size(); position-- > 0;) place(position);
    const auto uses = usesIn(block_);
    std::vector<Node> nodes;
    for (Group& group : groups_) {
      std::ranges::reverse(group.members);
      if (group.members.size() == 1) nodes.push_back(block_.nodes[group.members[0]]);
      if (group.members.size() > 1)
        nodes.push_back(makeRegion(block_, group.members, uses, {{"kind", "fused"}}));
    }
    return nodes;
  }

 private:
  void place(size_t position) {
    const Node& node = block_.nodes[position];
    const Role role = node.outputs.size() == 1 ? roleOf(node) : Role::Unfused;
    const Demand demand = role == Role::Unfused ? Demand() : demands_[node.outputs[0]];
    const bool joins = canJoin(role, demand);
    Group& group = joins ? *demand.group : groups_[position];
    group.members.push_back(position);
    group.role = std::max(group.role, role);
    forEachUse(node, [&](const Value& value) {
      if (role >= Role::Anchor) {
        demands_[value] = {};
        return;
      }
      Demand& entry = demands_.try_emplace(value, Demand{&group}).first->second;
      if (entry.group != &group) entry.group = nullptr;
      entry.isRepeated = entry.isRepeated || (joins && demand.isRepeated) ||
                         !sym::provesAtMost(node.outputs[0]->type.elementCount(), value->type.elementCount());
    });
  }

  bool canJoin(Role role, const Demand& demand) const {
    if (demand.group == nullptr || std::ssize(demand.group->members) >= maxDepth_) return false;
    if (role == Role::View) return true;
    return !demand.isRepeated && (role == Role::Elementwise || demand.group->role <= Role::Elementwise);
  }

  const Block& block_;
  int64_t maxDepth_;
  /// By the position of their last node.
  std::vector<Group> groups_;
  std::unordered_map<Value, Demand> demands_;
};

bool isFused(const Node& region) {
  const auto kind = region.attributes.find("kind");
  return kind != region.attributes.end() && kind->second == Attribute("fused") && !isBackendRegion(region);
}

}  // namespace

Module fuseOps(const Module& module, int64_t maxDepth) {
  if (maxDepth < 1) throw InputError("max_depth must be at least 1, not {}", maxDepth);
  return transformBlocks(defuseOps(module), [&](Block block) {
    block.nodes = Fuser(block, maxDepth).run();
    return block;
  });
}

Module defuseOps(const Module& module) { return dissolveRegions(module, isFused); }

}  // namespace kiln::passes
