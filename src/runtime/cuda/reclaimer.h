#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

namespace kiln::runtime::cuda {

/// An object that is destroyed with its last reference, on any thread.
using Owned = std::shared_ptr<void>;

/// Holds what has been dropped while work on some stream may still use it. Nobody knows all those streams:
/// PyTorch ignores `record_stream` on memory that is not its own. So things wait here until there are enough
/// to be worth one wait for the whole device. After that, memory is spare, and serves any stream.
class Reclaimer {
 public:
  /// Returns once the work that the device had been given has ended.
  using Wait = std::function<void()>;

  /// Dropping the result neither blocks nor calls the driver. It brings the memory here.
  Owned deferMemory(Owned memory, int64_t bytes);
  /// The same for what cannot be reused. One that `isLarge` is worth a wait by itself.
  Owned defer(Owned object, bool isLarge = false);

  /// Spare memory of that size, or null. It may wait.
  Owned reuse(int64_t bytes, const Wait& wait);
  bool isFull() const { return isFull_; }
  /// Waits, and destroys what had been dropped by then, but for some spare memory.
  void collect(const Wait& wait);
  /// Destroys all that it holds, and says whether there was any.
  bool empty(const Wait& wait);

 private:
  struct Item {
    Owned object;
    /// 0 for what is not memory.
    int64_t bytes;
    bool isLarge;
  };
  using Items = std::list<Item>;

  Owned defer(Item item);
  Items takeDropped();
  Owned takeSpare(int64_t bytes);
  void keepSome(Items idle);

  /// Nothing is destroyed under it, since that may drop more.
  std::mutex mutex_;
  Items dropped_;
  int64_t droppedBytes_ = 0;
  std::atomic<bool> isFull_ = false;
  /// The latest comes first.
  Items spare_;
};

}  // namespace kiln::runtime::cuda
