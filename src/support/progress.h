#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <stdexcept>

// Long work says where it stands, so that it can be shown and stopped. All of this concerns the calling
// thread alone, and does nothing unless that has an Interruptible, a Cancellable or a ProgressDisplay.

namespace kiln {

/// A place where the work may end with an exception. It is cheap enough to be called for each node or launch.
void checkpoint();

/// `name` must be a literal. Both are checkpoints.
void beginStage(const char* name);
void advanceStage(uint64_t done, uint64_t total);

/// While it lives, checkpoints call `check` a few times a second, which stops the work by throwing.
class Interruptible {
 public:
  using Check = void (*)();

  explicit Interruptible(Check check);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  Check outer_;
};

struct Cancelled : std::runtime_error {
  Cancelled() : std::runtime_error("the run was cancelled") {}
};

/// While it lives, checkpoints throw Cancelled if `flag` is set. It may be null.
class Cancellable {
 public:
  explicit Cancellable(const std::atomic<bool>* flag);
  Cancellable(const Cancellable&) = delete;
  Cancellable& operator=(const Cancellable&) = delete;
  ~Cancellable();

 private:
  const std::atomic<bool>* outer_;
};

/// While it lives, work that has lasted for a second shows its stage, if standard error is a terminal.
/// Only one at a time does, in the whole process.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay();

  /// Makes way for other text, until a later checkpoint.
  static void hide();

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace kiln
