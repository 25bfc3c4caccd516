#include "schedule/gpu/attention/staging.h"

#include <algorithm>
#include <bit>

#include "schedule/estimate.h"

namespace kiln::schedule::gpu {
namespace {

using loop::Value;

/// This many neighbouring threads copy a cache line.
constexpr uint64_t kThreadsAlongLine = 8;
/// The vectors that a thread has on their way at once.
constexpr int64_t kConvertedTogether = 4;

/// A number that is too large for the type becomes NaN. Its row is then worked out by the plain formula.
Value narrowOrNan(KernelWriter& w, DType dtype, Value x) {
  if (x.type.dtype == dtype || dtype == DType::F32) return w.cast(dtype, x);
  x = w.cast(DType::F32, x);
  const Value largest = w.constant({DType::F32}, dtype == DType::F16 ? 0x1.ffcp15 : 0x1.fep127);
  const Value isTooLarge = w.less(largest, w.apply(loop::Arithmetic::Abs, {x}));
  return w.cast(dtype, w.select(isTooLarge, w.constant({DType::F32}, NAN), x));
}

}  // namespace

LineStager::LineStager(KernelWriter& writer, const Head& head, ir::Scalar element, sym::Expr line,
                       sym::Expr feature, StagedLines form, int64_t count, Value memory)
    : w_(writer),
      head_(head),
      element_(std::move(element)),
      line_(std::move(line)),
      feature_(std::move(feature)),
      form_(form),
      count_(count),
      memory_(writer.bitcast(form.dtype, memory)) {}

void LineStager::start(const sym::Expr& first, const sym::Expr& present) const {
  canCopy() ? copy(first, present) : convert(first, present);
}

bool LineStager::canCopy() const {
  return loadOf(element_).dtype() == form_.dtype && head_.runsAlong(element_, feature_) &&
         sym::mod(sym::extentOf(feature_), form_.lanes()) == 0 &&
         sym::mod(head_.offsetOf(element_) - feature_, form_.lanes()) == 0;
}

void LineStager::copy(const sym::Expr& first, const sym::Expr& present) const {
  const int64_t vectors = form_.features / form_.lanes();
  const auto along = static_cast<int64_t>(std::min(std::bit_ceil<uint64_t>(vectors), kThreadsAlongLine));
  const int64_t down = sym::extentOf(w_.thread()).offset() / along;
  const auto [pointer, offset] = w_.addressOf(loadOf(element_)->tensor, loadOf(element_)->indices);
  for (int64_t firstLine = 0; firstLine < count_; firstLine += down) {
    const sym::Expr line = firstLine + sym::floorDiv(w_.thread(), along);
    for (int64_t firstVector = 0; firstVector < vectors; firstVector += along) {
      const sym::Expr feature = (firstVector + sym::mod(w_.thread(), along)) * form_.lanes();
      const Emitter point = head_.scope().at({{line_, first + line}, {feature_, feature}});
      w_.branch(w_.allNonNegative({count_ - 1 - line, form_.features - 1 - feature}), [&] {
        w_.startCopy(memory_, line * form_.pitch() + feature, pointer, point.resolve(offset),
                     w_.allNonNegative({present - 1 - line, sym::extentOf(feature_) - 1 - feature}));
      });
    }
  }
}

void LineStager::convert(const sym::Expr& first, const sym::Expr& present) const {
  const auto lanes = static_cast<int>(form_.lanes());
  const int64_t vectors = form_.features / lanes;
  const int64_t threads = sym::extentOf(w_.thread()).offset();
  const int64_t steps = divideUp(count_ * vectors, threads);
  const int64_t together = divideUp(steps, divideUp(steps, kConvertedTogether));
  const sym::Expr& features = sym::extentOf(feature_);
  // Neighbouring threads read neighbouring addresses, whichever way those run.
  const bool acrossLines = head_.runsAlong(element_, line_);
  w_.repeat("round", divideUp(steps, together), [&](const sym::Expr& round) {
    std::vector<std::function<void()>> stores;
    for (int64_t i = 0; i < together; ++i) {
      const sym::Expr number = (round * together + i) * threads + w_.thread();
      const sym::Expr line = acrossLines ? sym::mod(number, count_) : sym::floorDiv(number, vectors);
      const sym::Expr feature =
          (acrossLines ? sym::floorDiv(number, count_) : sym::mod(number, vectors)) * lanes;
      const Value isOwn = w_.allNonNegative({count_ * vectors - 1 - number});
      const Value isFeature = sym::mod(features, lanes) == 0 ? w_.allNonNegative({features - 1 - feature})
                                                             : w_.firstLanes(lanes, features - feature);
      const Value exists = w_.both(w_.both(isOwn, w_.allNonNegative({present - 1 - line})), isFeature);
      Emitter point = head_.scope().at(line_, first + line).along({feature_}, feature, lanes, {});
      Value loaded = w_.broadcast(point.loadWhere(loadOf(element_), exists), lanes);
      // One load serves all lanes if they are the same, and so also those past the last feature.
      if (exists) loaded = w_.select(exists, loaded, w_.constant({loaded.type.dtype}, 0));
      stores.emplace_back([=, this] {
        w_.branch(isOwn, [&] {
          w_.store(memory_, line * form_.pitch() + feature, narrowOrNan(w_, form_.dtype, loaded));
        });
      });
    }
    for (const auto& store : stores) store();
  });
}

}  // namespace kiln::schedule::gpu
