#include "schedule/gpu/attention/attention.h"

#include "schedule/gpu/attention/band.h"
#include "schedule/gpu/attention/results.h"

namespace kiln::schedule::gpu {
namespace {

/// With more, a warp's sums would not fit its registers.
constexpr int64_t kMostHeadFeatures = 256;

}  // namespace

bool hasAttentionSchedule(const ir::Node& node) { return isAttentionWithin(node, kMostHeadFeatures); }

void scheduleAttention(Plan& plan, const ir::Node& node) {
  for (const AttentionPlan& p : planAttention(plan, node)) {
    const auto onlyIf = [&](const sym::Expr& flag, const std::function<void()>& addLaunches) {
      if (flag == 0) return;
      const size_t first = plan.launches.size();
      addLaunches();
      plan.restrictLaunches(first, p.applies * flag);
    };
    ScoreBounds bounds;
    const ir::Value records = allocateRecords(plan, p);
    onlyIf(p.skips, [&] { bounds = launchBounds(plan, p, node.origin); });
    onlyIf(1, [&] { launchBands(plan, p, bounds, records, node.origin); });
    onlyIf(p.isInPieces(), [&] { launchJoin(plan, p, records, node.origin); });
  }
}

}  // namespace kiln::schedule::gpu
