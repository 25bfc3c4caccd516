#pragma once

#include <vector>

#include "runtime/device.h"

namespace kiln::runtime {

/// The part of a launch that fits in one grid, with the parameters that follow its buffers and sizes.
struct Grid {
  int64_t firstTask;
  int64_t blocks;
  Pointer faultWord;
  int32_t faultBase;
};

/// What CUDA's and OpenCL's queues have in common: blocks, faults, grids and copies to and from the host.
///
/// Each queue has its own idle blocks. Its work is ordered, so a block may be handed out again while the
/// device is still to use it.
class GpuQueue : public Queue {
 public:
  void begin() override { blocks_->beginRun(); }
  Buffer allocate(int64_t bytes) override;
  Buffer bindInput(const Tensor& input, int64_t bytes, Place place) override;
  Tensor takeOutput(DType dtype, Tensor::Dims shape, Buffer buffer) override;
  void launch(const KernelCall& call) final;
  void copy(Pointer destination, Pointer source, int64_t bytes) final;
  int64_t readSize(Pointer source) final;
  void copyToHost(void* destination, Pointer source, int64_t bytes) final;
  void copyFromHost(Pointer destination, const void* source, int64_t bytes) final {
    write(destination, source, bytes);
    awaitWrites();
  }
  void drain() final { readFault({faultWord_.get()}); }
  void forgetFaults() final { faults_.clear(); }

 protected:
  /// `faultWord` holds kNoDeviceFault. It needs no resetting, since a queue that has met a fault is not used
  /// again.
  GpuQueue(const Device& device, const QueueOptions& options, std::shared_ptr<void> faultWord);

  /// If any launch since the last call can fault, waits for the work and throws the earliest fault.
  void throwAnyFault();

  /// The most blocks in one grid.
  virtual int64_t gridLimit(uint32_t kernel) const = 0;
  virtual void launchGrid(const KernelCall& call, const Grid& grid) = 0;
  /// The ranges do not overlap.
  virtual void copyApart(Pointer destination, Pointer source, int64_t bytes) = 0;
  /// `source` must last until awaitWrites() or finish() returns, or until the queue is destroyed.
  virtual void write(Pointer destination, const void* source, int64_t bytes) = 0;
  virtual void awaitWrites() {}
  /// Waits for the work so far.
  virtual void read(void* destination, Pointer source, int64_t bytes) = 0;
  /// So does this.
  virtual int32_t readFault(Pointer faultWord) = 0;

 private:
  const bool poison_;
  const std::shared_ptr<BlockCache> blocks_;
  const std::shared_ptr<void> faultWord_;
  /// The message for each value that the launches since the last look can leave in the fault word.
  std::vector<const std::string*> faults_;
};

}  // namespace kiln::runtime
