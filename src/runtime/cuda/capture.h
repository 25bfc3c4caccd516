#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/cuda/context.h"

namespace kiln::runtime::cuda {

/// A graph of the caller's that runs are being captured into. It owns all that their launches refer to, and
/// the driver keeps it until the graph, the copies of that and their replays are gone.
class Capture {
 public:
  /// That of a stream which is being captured. Needs a Scope. Throws DeviceError if it has failed already.
  static std::shared_ptr<Capture> of(const Context& context, Handle stream);
  /// Whether that capture is still under way on the stream. Needs a Scope.
  static bool isUnderWay(uint64_t identity, Handle stream);

  explicit Capture(uint64_t identity) : identity_(identity) {}
  /// Lets go of the latest first.
  ~Capture();

  uint64_t identity() const { return identity_; }
  void keep(std::shared_ptr<const void> object);

  /// Runs of one model on one stream follow each other in a replay too, so they can share an executor.
  using User = std::pair<const void*, Handle>;
  /// What the user gave back last, or null.
  void* takeIdle(User user);
  /// The capture must keep it.
  void giveBack(User user, void* object);

 private:
  const uint64_t identity_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const void>> kept_;
  std::map<User, void*> idle_;
};

/// Throws a DeviceError that gives this reason.
[[noreturn]] void refuseCapture(std::string_view reason);

}  // namespace kiln::runtime::cuda
