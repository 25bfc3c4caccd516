// An elementwise group that reads along one axis and stores along another. A block turns a tile of 32 by 32
// round in shared memory, so that neighbouring threads touch neighbouring addresses both times.
//
//   for step:                             threads lie along the axis that is read
//     tile[slow][fast] = load
//   barrier
//   for step:                             threads lie along the axis that is stored
//     store body(tile[fast][slow])

#include <algorithm>

#include "schedule/estimate.h"
#include "schedule/gpu/schedules.h"
#include "schedule/gpu/team.h"

namespace kiln::schedule::gpu {
namespace {

using loop::Value;

constexpr int64_t kSide = 32;
/// One more than the side, so that a column of the tile lies in all banks.
constexpr int64_t kPitch = kSide + 1;
constexpr int64_t kThreads = 256;
constexpr int64_t kSteps = kSide * kSide / kThreads;
constexpr size_t kMostTiles = 3;

bool isLong(const MergedAxis& loop) { return typical(loop.extent) >= kSide / 2; }

/// The loads that are contiguous along `read` and scattered along `stored`.
std::vector<ir::Scalar> transposedLoads(const Group& group, const Layouts& layouts, const MergedAxis& read,
                                        const MergedAxis& stored) {
  std::vector<ir::Scalar> loads = directLoads(group.body);
  std::erase_if(loads, [&](const ir::Scalar& load) {
    const sym::Expr offset = layouts[load->tensor].offsetOf(load->indices);
    const auto stride = sym::strideOf(offset, stored.innermost());
    return sym::strideOf(offset, read.innermost()) != sym::Expr(1) || stride == sym::Expr(0) ||
           stride == sym::Expr(1);
  });
  loads.resize(std::min(loads.size(), kMostTiles));
  return loads;
}

void writeTiles(KernelWriter& w, const Group& group, const Space& others, const MergedAxis& read,
                const MergedAxis& stored, const std::vector<ir::Scalar>& loads) {
  const sym::Exprs counts{others.count(), sym::ceilDiv(read.extent, kSide),
                          sym::ceilDiv(stored.extent, kSide)};
  const sym::Exprs tile = sym::unflatten(w.startTasks(sym::product(counts)), counts);
  const sym::Expr thread = w.startThreads(kThreads);
  const sym::Expr fast = sym::mod(thread, kSide);
  const auto slow = [&](int64_t step) { return sym::floorDiv(thread, kSide) + step * (kThreads / kSide); };
  const auto pointAt = [&](const sym::Expr& alongRead, const sym::Expr& alongStored) {
    const Clamped row = clamp(w, tile[1] * kSide + alongRead, read.extent);
    const Clamped column = clamp(w, tile[2] * kSide + alongStored, stored.extent);
    return Point{
        others.at(Emitter(w), tile[0]).atMerged(read, row.position).atMerged(stored, column.position),
        w.both(row.valid, column.valid)};
  };

  w.awaitEarlier();
  std::vector<Value> tiles;
  for (const ir::Scalar& load : loads) {
    tiles.push_back(w.reserveScratch(load.dtype(), kSide * kPitch));
    for (int64_t step = 0; step < kSteps; ++step)
      w.store(tiles.back(), slow(step) * kPitch + fast, pointAt(fast, slow(step)).emitter.emit(load));
  }
  w.barrier();
  std::vector<Point> points;
  for (int64_t step = 0; step < kSteps; ++step) {
    Point& point = points.emplace_back(pointAt(slow(step), fast));
    for (size_t i = 0; i < loads.size(); ++i)
      point.emitter.assume(loads[i], w.load(tiles[i], fast * kPitch + slow(step)));
  }
  finish(w, group, points);
}

}  // namespace

std::optional<std::string> writeTranspose(KernelWriter& writer, const Group& group) {
  const Probes probes = probeGroup(group, writer.layouts());
  Space others = Space::of(group.axes, probes, 1);
  const bool reduces = std::ranges::any_of(probes, [](const Probe& probe) { return !probe.reduced.empty(); });
  if (reduces || others.loops.empty() || !isLong(others.loops.back())) return std::nullopt;
  const MergedAxis stored = others.loops.back();
  others.loops.pop_back();
  for (auto loop = others.loops.begin(); loop != others.loops.end(); ++loop) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it outlives the erase.
    const MergedAxis read = *loop;
    const std::vector<ir::Scalar> loads = transposedLoads(group, writer.layouts(), read, stored);
    if (!isLong(read) || loads.empty()) continue;
    others.loops.erase(loop);
    writeTiles(writer, group, others, read, stored, loads);
    return "transpose " + describeAxes(group);
  }
  return std::nullopt;
}

}  // namespace kiln::schedule::gpu
