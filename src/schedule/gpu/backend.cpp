#include <algorithm>
#include <unordered_set>

#include "ir/structure.h"
#include "ops/layers/attention.h"
#include "schedule/derived.h"
#include "schedule/estimate.h"
#include "schedule/gpu/attention/attention.h"
#include "schedule/gpu/chain.h"
#include "schedule/gpu/schedules.h"
#include "schedule/gpu/space.h"

namespace kiln::schedule {
namespace gpu {
namespace {

/// Narrower groups of a convolution would leave most of a tile empty.
constexpr int64_t kLeastGroupWidth = 8;

/// For each step, the one group that reads its result, if that is a temporary which nothing else touches.
std::vector<std::optional<size_t>> findSoleReaders(const Plan& plan, const std::vector<Step>& steps) {
  std::unordered_map<ir::Value, std::set<std::pair<size_t, ir::Value>>> users;
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto use = [&](const ir::Value& value) { users[plan.layouts[value].storage].emplace(i, value); };
    if (const auto* group = std::get_if<Group>(&steps[i])) {
      use(group->result);
      visit(group->body, [&](const ir::Scalar& node) {
        if (node->tensor) use(node->tensor);
      });
    } else {
      const ir::Node& node = *std::get<Unfused>(steps[i]).node;
      forEachUse(node, use);
      std::ranges::for_each(node.outputs, use);
    }
  }
  std::vector<std::optional<size_t>> readers(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto* group = std::get_if<Group>(&steps[i]);
    if (group == nullptr || !plan.layouts.hasOwnStorage(group->result)) continue;
    const auto& uses = users.at(plan.layouts[group->result].storage);
    const auto& [last, value] = *uses.rbegin();
    if (uses.size() == 2 && last > i && value == group->result && std::holds_alternative<Group>(steps[last]))
      readers[i] = last;
  }
  return readers;
}

/// Which steps write each storage. State is updated in place, so what a step reads may not last.
class StorageWriters {
 public:
  StorageWriters(const Layouts& layouts, const std::vector<Step>& steps) : layouts_(layouts) {
    for (size_t i = 0; i < steps.size(); ++i) {
      const auto* group = std::get_if<Group>(&steps[i]);
      for (const ir::Value& result :
           group != nullptr ? ir::Values{group->result} : std::get<Unfused>(steps[i]).node->outputs)
        steps_[layouts[result].storage].push_back(i);
    }
  }

  /// Whether the group of step `own` would read the same in the place of step `later`.
  bool mayPostpone(const Group& group, size_t own, size_t later) const {
    bool lasts = true;
    visit(group.body, [&](const ir::Scalar& node) {
      const auto found = node->tensor ? steps_.find(layouts_[node->tensor].storage) : steps_.end();
      if (found == steps_.end()) return;
      const auto next = std::ranges::upper_bound(found->second, own);
      lasts = lasts && (next == found->second.end() || *next > later);
    });
    return lasts;
  }

 private:
  const Layouts& layouts_;
  std::unordered_map<ir::Value, std::vector<size_t>> steps_;
};

void scheduleUnfused(Plan& plan, const Unfused& step, Receiver& receiver) {
  if (isStructural(*step.node->op)) {
    receiver.takeStructural(step);
  } else if (step.node->is(ops::kAttention)) {
    scheduleAttention(plan, *step.node);
  } else {
    scheduleRoutine(plan, *step.node);
  }
}

void scheduleSteps(Plan& plan, const std::vector<Step>& given, bool fuse, Receiver& receiver) {
  std::vector<Step> steps = given;
  const auto readers = findSoleReaders(plan, steps);
  const auto bundles = findBundles(plan, steps, fuse);
  const StorageWriters writers(plan.layouts, steps);
  // A chain runs in the place of its last group.
  std::unordered_map<size_t, Chain> chains;
  std::unordered_set<size_t> postponed;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (postponed.contains(i)) continue;
    if (const auto found = chains.find(i); found != chains.end()) {
      scheduleChain(plan, found->second);
    } else if (const auto* unfused = std::get_if<Unfused>(&steps[i])) {
      scheduleUnfused(plan, *unfused, receiver);
    } else if (const auto& group = std::get<Group>(steps[i]); isPackedProduct(group)) {
      if (bundles.contains(group.result)) scheduleBundle(plan, bundles.at(group.result));
    } else if (!deferToLoad(plan, group)) {
      const auto second = fuse && group.anchorOrder ? readers[i] : std::nullopt;
      const auto third = second ? readers[*second] : std::nullopt;
      if (third && !postponed.contains(*second) && !chains.contains(*third)) {
        Chain chain{group, std::get<Group>(steps[*second]), std::get<Group>(steps[*third])};
        if (canFuse(plan, chain) && writers.mayPostpone(group, i, *third) &&
            writers.mayPostpone(chain.weights, *second, *third)) {
          chains.emplace(*third, std::move(chain));
          postponed.insert(*second);
          continue;
        }
      }
      const bool isFree = second && !postponed.contains(*second) && !chains.contains(*second) &&
                          writers.mayPostpone(group, i, *second);
      scheduleGroup(plan, group, isFree ? &std::get<Group>(steps[*second]) : nullptr);
    }
    receiver.takeLaunches();
  }
}

}  // namespace

void scheduleGroup(Plan& plan, const Group& group, Group* reader) {
  if (group.result->type.elementCount() == 0) return;
  const ir::Scalar reduction = group.anchorOrder ? soleReduction(group.body) : ir::Scalar();
  const bool isAnchor = reduction && countOf(reduction->indices) != 0;
  const auto window = isAnchor ? matchWindow(group.axes, reduction) : std::nullopt;
  const auto contraction = isAnchor ? matchContraction(group.axes, reduction) : std::nullopt;
  if (contraction &&
      (contraction->split.empty() || typical(sym::extentOf(contraction->column)) >= kLeastGroupWidth)) {
    scheduleContraction(plan, group, *contraction, reader);
    return;
  }
  if (const auto stages = window ? std::nullopt : splitReduction(plan, group)) {
    scheduleGroup(plan, stages->first);
    scheduleGroup(plan, stages->second);
    return;
  }
  KernelWriter writer(plan);
  const auto description = window ? writeWindow(writer, group, *window) : writeTranspose(writer, group);
  writer.launch(description ? *description : writeLoops(writer, group), group.origins, flopsOf(group));
}

}  // namespace gpu

const Backend kGpuBackend{gpu::scheduleSteps, gpu::writeLoops};

}  // namespace kiln::schedule
