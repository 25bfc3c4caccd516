#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "runtime/block.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/reclaimer.h"
#include "runtime/device_facts.h"

namespace kiln::runtime::cuda {

inline Address addressOf(Pointer pointer) {
  return reinterpret_cast<uintptr_t>(pointer.base) + pointer.offset;
}

struct Kernel {
  Handle function = nullptr;
  unsigned threads = 0;
  unsigned sharedBytes = 0;
  /// It may start while the kernel before it still runs.
  bool overlaps = false;
};

/// One device, with the primary context that PyTorch and other libraries also use. It lasts as long as the
/// process. Unless it says otherwise, whatever calls the driver needs a Scope.
///
/// Any thread may be capturing a stream at any time, and nothing tells whether one is. So only synchronize()
/// waits for the context, and the legacy stream is used only if the caller names it.
class Context {
 public:
  /// Makes the context the thread's current one, and lets the thread allocate, free and wait for its own
  /// streams during a capture. Then it restores what the caller had. One within another does nothing.
  class Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_;
    int captureMode_ = kRelaxedCaptureMode;
  };

  /// Throws DeviceError if there is no driver or no such device.
  static const Context& of(int index);

  const DeviceFacts& facts() const { return facts_; }
  /// How messages name it.
  std::string label() const;
  int computeCapability() const { return computeCapabilityOf(device_); }
  int64_t mostSharedBytes() const { return attributeOf(device_, kMostSharedMemory); }

  // What these give may be dropped while the device still uses it. See Reclaimer.

  /// Needs no Scope.
  Owned allocate(int64_t bytes) const;
  /// New memory that holds these bytes.
  Owned upload(std::span<const std::byte> bytes, int64_t spareBytes = 0) const;
  /// Host memory that kernels reach at the same address.
  Owned allocateMapped(int64_t bytes) const;
  /// From a cubin or PTX. Null if the driver refuses it, with the reason in `result`.
  Owned loadModule(const std::string& image, Result& result) const;
  /// For an object that holds much of the above.
  Owned deferLarge(Owned object) const { return reclaimer_.defer(std::move(object), /*isLarge=*/true); }

  Owned createStream() const;
  Owned createEvent(unsigned flags) const;
  Owned own(Handle handle, const Function<Handle>& destroy) const;
  /// One of the runtime's own. The driver compiles the PTX on first use, and it is never unloaded.
  const Kernel& ownKernel(const char* ptx, const char* name, unsigned threads) const;

  /// A model holds one. Dropping it frees all that has been dropped, and spare memory is kept only while
  /// there is one. Needs no Scope.
  Owned lease() const;
  /// Frees what has been dropped if that has become much, and then waits.
  void tidy() const;
  /// Waits for the work on all streams, and leaves captures alone.
  void waitForDevice() const;
  /// The same, but it fails during a capture. It frees what has been dropped.
  void synchronize() const;

 private:
  Context(int index, int device);

  /// A deleter for any thread.
  template <typename Destroy>
  auto deleter(Destroy destroy) const;
  bool freeAllDropped() const;

  int device_;
  Handle handle_ = nullptr;
  DeviceFacts facts_;
  mutable Reclaimer reclaimer_;
  mutable std::atomic<int> leases_ = 0;
  mutable std::mutex kernelMutex_;
  mutable std::map<std::string, Kernel, std::less<>> ownKernels_;
};

}  // namespace kiln::runtime::cuda
