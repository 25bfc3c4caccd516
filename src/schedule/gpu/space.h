#pragma once

#include <algorithm>
#include <bit>

#include "schedule/emitter.h"

// How the points of some axes are shared out among threads.

namespace kiln::schedule::gpu {

/// Axes whose points are numbered in vectors of `lanes`, which divides the innermost loop.
struct Space {
  std::vector<MergedAxis> loops;
  int lanes = 1;

  /// Orders and merges the axes by the way the probes move. The first probes count most.
  static Space of(const sym::Exprs& axes, const Probes& probes, int mostLanes);

  sym::Expr count() const;
  /// With one lane, the result keeps the lanes of `outer`.
  Emitter at(const Emitter& outer, const sym::Expr& vector) const;
};

/// A thread's position in a range that it may overshoot. It then repeats the last one's work, which keeps its
/// loads in bounds and lets it reach every barrier, and stores nothing.
struct Clamped {
  sym::Expr position;
  /// Absent if it never overshoots.
  loop::Value valid;
};
Clamped clamp(KernelWriter& writer, const sym::Expr& position, const sym::Expr& count);

/// One vector of a group's result.
struct Point {
  Emitter emitter;
  loop::Value valid;
};

/// Computes all the points before it stores any, so that their loads overlap.
void finish(KernelWriter& writer, const Group& group, std::span<Point> points);

/// The loads that are made wherever the expression is evaluated, outside any condition or reduction.
std::vector<ir::Scalar> directLoads(const ir::Scalar& body);

/// Emits the direct loads now, long before their values are needed: those of constants, or the others.
void preload(std::span<Point> points, const ir::Scalar& body, bool constants);

/// The lanes that make the narrowest of the group's accesses a wide one; 1 if it cannot have lanes.
int widestLanes(const Group& group);
/// The most lanes, up to `lanes`, that divide the extent.
int dividingLanes(int lanes, const sym::Expr& extent);
/// No more than `lanes`, and few enough to leave the GPU a thread for each of its cores.
int spareLanes(int lanes, int64_t elements, const Gpu& gpu);

/// Whether the indices are the axes in some order, with 0 allowed for those of extent 1.
bool coverOnce(std::span<const sym::Expr> indices, const sym::Exprs& axes);

/// The probe of the group's store, and then those of its body.
Probes probeGroup(const Group& group, const Layouts& layouts);

/// "f32[1, 64, 56, 56]"
std::string describeAxes(const Group& group);

constexpr int64_t kSmallBlockThreads = 128;

inline int64_t powerOfTwoFor(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(count, 1))));
}

}  // namespace kiln::schedule::gpu
