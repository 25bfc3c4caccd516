#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "runtime/block.h"
#include "runtime/device_facts.h"
#include "support/tensor.h"

// What the executor needs of the host, of CUDA and of OpenCL.

namespace kiln::format {
struct InstructionT;
struct LaunchT;
}  // namespace kiln::format

namespace kiln::runtime::cuda {
class Capture;
}

namespace kiln::runtime {

/// A launch, with its registers read.
struct KernelCall {
  /// The position in the program's kernels.
  uint32_t kernel;
  std::span<const Pointer> buffers;
  std::span<const int64_t> sizes;
  int64_t tasks;
  int64_t grain;
  int64_t scratchBytes;
  /// The arithmetic done and the memory touched.
  int64_t flops;
  int64_t bytes;
  /// Its place in the program, which is slow to read.
  const std::unique_ptr<format::InstructionT>* instruction;

  /// For faults and profiles.
  const format::LaunchT& source() const;
};

/// The work of one executor, which takes effect in the order given. It serves one run after another, and
/// is destroyed if one fails. A kernel's fault is thrown as an InputError, at the latest by the next call
/// that gives the host any data, or by finish().
class Queue {
 public:
  virtual ~Queue() = default;

  /// These two bracket each run, on one thread.
  virtual void begin() = 0;
  virtual void finish() = 0;
  /// The routine has ended, and only the handing over of its outputs is left.
  virtual void noteEnding() {}

  /// Uninitialised memory for this queue's work.
  virtual Buffer allocate(int64_t bytes) = 0;
  /// Fills a block with bytes that read as NaN or -1, so that a use before a write shows.
  virtual void poison(const Block& block) = 0;

  /// The tensor's `bytes` as kernels need them: row-major, aligned and on the device. It copies only if need
  /// be. The tensor must last until the run has ended.
  virtual Buffer bindInput(const Tensor& input, int64_t bytes, Place place) = 0;
  /// On the device if the queue is on a caller's stream, and otherwise on the host.
  virtual Tensor takeOutput(DType dtype, Tensor::Dims shape, Buffer buffer) = 0;

  virtual void launch(const KernelCall& call) = 0;
  /// Launches, and gives the time that the device needs.
  virtual std::chrono::nanoseconds launchTimed(const KernelCall& call) = 0;
  /// `bytes` is positive. The ranges may overlap.
  virtual void copy(Pointer destination, Pointer source, int64_t bytes) = 0;
  virtual int64_t readSize(Pointer source) = 0;

  /// `bytes` is positive, and the host's memory need last only until the call returns.
  virtual void copyToHost(void* destination, Pointer source, int64_t bytes) = 0;
  virtual void copyFromHost(Pointer destination, const void* source, int64_t bytes) = 0;
  /// Waits for the work so far, and throws no fault of a kernel.
  virtual void drain() {}
  /// After a failure, lets copies go on in spite of the kernels' faults. Nothing more may be launched.
  virtual void forgetFaults() {}
  /// The CUDA stream, with all the work so far on it, for a library to add its own. Null on other devices.
  virtual void* lendStream() { return nullptr; }
};

/// A CUDA stream of the caller's.
struct Stream {
  void* handle = nullptr;
  /// Unlike the handle, this never comes to stand for another stream.
  uint64_t identity = 0;
  /// Set in place of that while the stream is being captured into a graph.
  std::shared_ptr<cuda::Capture> capture;
};

struct QueueOptions {
  /// It will run the prepare routine, once.
  bool preparing = false;
  /// How many idle blocks are worth keeping.
  size_t cachedBlocks = 0;
  /// The scratch memory that launches are known to need.
  int64_t scratchBytes = 0;
  bool poison = false;
  /// Without one, finish() waits for the work.
  std::optional<Stream> stream;
};

/// One model's code and weights, loaded on a device. Safe for many threads.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceFacts& facts() const = 0;
  virtual Pointer weights() const = 0;
  /// Uninitialised memory, whose pointer is a Pointer's base. Throws DeviceError when it cannot be had.
  virtual std::shared_ptr<void> allocate(int64_t bytes) const = 0;
  /// The same, for memory that may stay partly unused. On the host it holds zeros, and takes a page at a
  /// time.
  virtual std::shared_ptr<void> allocateSparse(int64_t bytes) const { return allocate(bytes); }
  /// The queue must not outlive the device.
  virtual std::unique_ptr<Queue> openQueue(const QueueOptions& options) const = 0;
};

}  // namespace kiln::runtime
