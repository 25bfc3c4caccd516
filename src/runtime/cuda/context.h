#pragma once

#include <memory>
#include <span>
#include <string>

#include "runtime/block.h"
#include "runtime/cuda/driver.h"
#include "runtime/device_facts.h"

namespace kiln::runtime::cuda {

/// An object that is destroyed with its last reference, on any thread.
using Owned = std::shared_ptr<void>;

inline Address addressOf(Pointer pointer) {
  return reinterpret_cast<uintptr_t>(pointer.base) + pointer.offset;
}

/// One device, with the primary context that PyTorch and other libraries also use. It lasts as long as the
/// process. Unless it says otherwise, whatever calls the driver needs a Scope.
class Context {
 public:
  /// Makes the context the thread's current one, and then restores the caller's.
  class Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_;
  };

  /// Throws DeviceError if there is no driver or no such device.
  static const Context& of(int index);

  const DeviceFacts& facts() const { return facts_; }
  /// How messages name it.
  std::string label() const;
  int computeCapability() const { return computeCapabilityOf(device_); }
  int64_t mostSharedBytes() const { return attributeOf(device_, kMostSharedMemory); }

  /// Needs no Scope. Freeing the memory waits for the device.
  Owned allocate(int64_t bytes) const;
  /// New memory that holds these bytes.
  Owned upload(std::span<const std::byte> bytes) const;
  /// Host memory that kernels reach at the same address. Freeing it waits too.
  Owned allocateMapped(int64_t bytes) const;
  /// From a cubin or PTX. Unloading it waits for the device.
  Owned loadModule(const std::string& image) const;
  Owned createStream() const;
  Owned createEvent(unsigned flags) const;
  Owned own(Handle handle, const Function<Handle>& destroy) const;

 private:
  Context(int index, int device);

  int device_;
  Handle handle_ = nullptr;
  DeviceFacts facts_;
};

}  // namespace kiln::runtime::cuda
