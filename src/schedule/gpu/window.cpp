// Depthwise convolutions and pooling. A thread owns a vector of channels and a run of outputs, and all of its
// loops are unrolled.
//
//   load the weights                      before awaiting the launch before
//   for output in the run:
//     for tap:                            total += input * weight; an input is loaded at its first use
//   epilogue(totals)

#include <algorithm>

#include "schedule/estimate.h"
#include "schedule/gpu/schedules.h"
#include "schedule/gpu/space.h"

namespace kiln::schedule::gpu {
namespace {

using loop::Value;

/// Every tap is unrolled, and its weights stay in registers.
constexpr int64_t kMostTaps = 64;
constexpr int64_t kLongestRun = 8;
constexpr int64_t kMostSums = 16;
constexpr int64_t kWindowThreads = 64;

/// The longest run that divides the width and still leaves each multiprocessor a block.
int64_t chooseRun(const sym::Expr& width, int64_t elements, const Gpu& gpu) {
  int64_t run = kLongestRun;
  while (run > 1 && (sym::mod(width, run) != 0 || elements / run < gpu.multiprocessors * kWindowThreads / 2))
    --run;
  return run;
}

class WindowWriter {
 public:
  WindowWriter(KernelWriter& writer, const Group& group)
      : w_(writer),
        group_(group),
        reduction_(soleReduction(group.body)),
        term_(reduction_->operands[0]),
        weighted_(!matchFactor(term_)) {}

  int64_t write(const sym::Expr& channel) {
    const Gpu& gpu = *w_.machine().gpu;
    const sym::Expr& along = group_.axes.back();
    const int64_t taps = countOf(reduction_->indices).offset();
    const int64_t elements = typical(countOf(group_.axes));
    const int64_t run = chooseRun(sym::extentOf(along), elements, gpu);
    int lanes = spareLanes(dividingLanes(widestLanes(group_), sym::extentOf(channel)), elements / run, gpu);
    while (lanes * taps > kMostTaps || lanes * run > kMostSums) lanes /= 2;

    Space space{.lanes = lanes};
    const sym::Expr runs = sym::index("run", sym::floorDiv(sym::extentOf(along), run));
    for (const sym::Expr& axis : group_.axes) {
      if (axis != channel && axis != along) space.loops.push_back({{axis}, sym::extentOf(axis)});
    }
    for (const sym::Expr& axis : {runs, channel}) space.loops.push_back({{axis}, sym::extentOf(axis)});
    const sym::Expr task = w_.startTasks(sym::ceilDiv(space.count(), kWindowThreads));
    const auto [position, valid] =
        clamp(w_, task * kWindowThreads + w_.startThreads(kWindowThreads), space.count());
    const Emitter start = space.at(Emitter(w_), position);
    std::vector<Point> points;
    for (int64_t i = 0; i < run; ++i)
      points.push_back({start.at(along, start.resolve(runs) * run + i), valid});

    preload(points, group_.body, /*constants=*/true);
    const auto weights = weighted_ ? matchFactor(term_->operands[1]) : std::nullopt;
    for (int64_t tap = 0; weights && weights->load->tensor->constant && tap < taps; ++tap)
      factorAt(points.front().emitter, tap, 1);
    w_.awaitEarlier();
    for (Point& point : points) point.emitter.assume(reduction_, sumTaps(point.emitter, taps));
    finish(w_, group_, points);
    return run;
  }

 private:
  /// The data, or with `which` 1 the weight. Each is loaded once, however many outputs use it.
  Value factorAt(const Emitter& output, int64_t tap, size_t which) {
    const Factor factor = *matchFactor(weighted_ ? term_->operands[which] : term_);
    Emitter point = output.at(reduction_->indices, tap);
    Value& value = loaded_[{which, point.resolve(factor.load->indices), point.resolve(factor.guards)}];
    if (!value) value = point.emit(factor.whole);
    return value;
  }

  Value sumTaps(const Emitter& output, int64_t taps) {
    Value sum = Emitter(w_).emit(identityOf(reduction_->op, reduction_.dtype()));
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Value data = factorAt(output, tap, 0);
      if (weighted_ && reduction_->op == ir::Arithmetic::Add) {
        sum = w_.mulAdd(data, factorAt(output, tap, 1), sum);
      } else {
        sum = w_.apply(reduction_->op, {sum, weighted_ ? w_.mul(data, factorAt(output, tap, 1)) : data});
      }
    }
    return sum;
  }

  KernelWriter& w_;
  const Group& group_;
  ir::Scalar reduction_;
  ir::Scalar term_;
  bool weighted_;
  std::map<std::tuple<size_t, sym::Exprs, sym::Exprs>, Value> loaded_;
};

}  // namespace

std::optional<std::string> writeWindow(KernelWriter& writer, const Group& group, const Window& window) {
  const int64_t taps = countOf(soleReduction(group.body)->indices).constant().value_or(0);
  if (taps == 0 || taps > kMostTaps) return std::nullopt;
  Group aligned = group;
  aligned.body = alignConstants(group.body, window.channel);
  const int64_t run = WindowWriter(writer, aligned).write(window.channel);
  return fmt::format("window {} of {} taps in runs of {}", describeAxes(group), taps, run);
}

}  // namespace kiln::schedule::gpu
