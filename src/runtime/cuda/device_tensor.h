#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "support/tensor.h"

namespace kiln::runtime {
struct Stream;
}

namespace kiln::runtime::cuda {

/// A tensor in a CUDA device's memory, which work on one stream may still be writing. Copies share the
/// memory. When the last one goes, later runs on that stream reuse it.
class DeviceTensor {
 public:
  /// A point in the work of a stream.
  struct Mark {
    /// After the work that the stream has been given.
    static Mark after(int device, const Stream& stream);

    void* stream = nullptr;
    uint64_t streamIdentity = 0;
    /// Null if there is nothing to wait for.
    std::shared_ptr<void> event;
    /// The identity of the capture that the stream was in.
    std::optional<uint64_t> capture;
  };

  /// `view` is row-major, and its owner is a Block.
  DeviceTensor(Tensor view, int device, Mark written);

  /// A copy of a host tensor, which is complete on return.
  static DeviceTensor fromHost(const Tensor& host, int device);

  /// Its address is the device's.
  const Tensor& view() const { return view_; }
  int device() const { return device_; }
  /// Whether it is the replays of a caller's graph that write it.
  bool isCaptured() const { return written_.capture.has_value(); }

  /// Says that any stream may use it from now on. Its memory is then reused only once the device has been
  /// waited for.
  void share() const;
  /// Makes later work on `stream` wait for the tensor, and shares it if that is not its own.
  void useOn(void* stream) const;
  /// The same tensor, after the work so far on `stream` has written it again.
  DeviceTensor rewrittenOn(void* stream) const;
  /// Waits for the tensor, and if it is shared or captured, for all work on the device.
  Tensor toHost() const;

 private:
  bool isBeingCaptured() const;

  Tensor view_;
  int device_;
  Mark written_;
};

/// Waits for all work on the device, and frees what has been dropped. CUDA forbids it during a capture.
void synchronize(int device);

}  // namespace kiln::runtime::cuda
