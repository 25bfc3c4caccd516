#include "support/progress.h"

#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <utility>

#include "support/progress_bar.h"

namespace kiln {
namespace {

using Moment = std::chrono::nanoseconds;

/// It is right to a few milliseconds, and takes a few nanoseconds to read.
Moment coarseNow() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

constexpr auto kInterval = std::chrono::milliseconds(100);
constexpr auto kQuietTime = std::chrono::seconds(1);

}  // namespace

struct ProgressDisplay::State {
  ProgressBar bar;
  Moment start = coarseNow();
  const char* stage = "starting";
  double fraction = 0;
};

namespace {

struct Watch {
  Interruptible::Check check = nullptr;
  const std::atomic<bool>* cancelled = nullptr;
  ProgressDisplay::State* display = nullptr;
  Moment next{};
};

constinit thread_local Watch watch;
constinit std::atomic<bool> isTerminalTaken = false;

}  // namespace

void checkpoint() {
  if (watch.cancelled != nullptr && watch.cancelled->load(std::memory_order_relaxed)) throw Cancelled();
  if (watch.check == nullptr && watch.display == nullptr) return;
  const Moment now = coarseNow();
  if (now < watch.next) return;
  watch.next = now + kInterval;
  if (watch.check != nullptr) watch.check();
  ProgressDisplay::State* display = watch.display;
  if (display == nullptr || now - display->start < kQuietTime) return;
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(now - display->start).count();
  display->bar.draw(display->fraction, fmt::format("{}, {} s", display->stage, seconds));
}

void beginStage(const char* name) {
  if (watch.display != nullptr) watch.display->stage = name;
  advanceStage(0, 1);
}

void advanceStage(uint64_t done, uint64_t total) {
  if (watch.display != nullptr && total > 0)
    watch.display->fraction = static_cast<double>(done) / static_cast<double>(total);
  checkpoint();
}

Interruptible::Interruptible(Check check) : outer_(std::exchange(watch.check, check)) {
  // Short work is never checked, since that may mean waiting for Python's lock.
  if (outer_ == nullptr) watch.next = coarseNow() + kInterval;
}

Interruptible::~Interruptible() { watch.check = outer_; }

Cancellable::Cancellable(const std::atomic<bool>* flag) : outer_(std::exchange(watch.cancelled, flag)) {}

Cancellable::~Cancellable() { watch.cancelled = outer_; }

ProgressDisplay::ProgressDisplay() {
  auto state = std::make_unique<State>();
  if (isTerminalTaken.exchange(true)) return;
  state_ = std::move(state);
  watch.display = state_.get();
}

ProgressDisplay::~ProgressDisplay() {
  if (!state_) return;
  watch.display = nullptr;
  state_.reset();
  isTerminalTaken = false;
}

void ProgressDisplay::hide() {
  if (watch.display != nullptr) watch.display->bar.clear();
}

}  // namespace kiln
