#include "runtime/gpu/gpu_queue.h"

#include <algorithm>
#include <cstdlib>

#include "format/kernel_abi.h"
#include "format/program_generated.h"
#include "support/error.h"

namespace kiln::runtime {
namespace {

/// Bounds the list of messages in a long loop.
constexpr size_t kMostUncheckedFaults = size_t{1} << 16;

}  // namespace

GpuQueue::GpuQueue(const Device& device, const QueueOptions& options, std::shared_ptr<void> faultWord)
    : poison_(options.poison),
      blocks_(std::make_shared<BlockCache>(options.cachedBlocks,
                                           [&device](int64_t bytes) { return device.allocate(bytes); })),
      faultWord_(std::move(faultWord)) {}

Buffer GpuQueue::allocate(int64_t bytes) {
  Buffer buffer = blocks_->take(bytes);
  if (poison_) poison(*buffer.block);
  return buffer;
}

Buffer GpuQueue::bindInput(const Tensor& input, int64_t bytes, Place) {
  Buffer buffer = allocate(bytes);
  if (bytes == 0) return buffer;
  if (input.isRowMajor()) {
    write(buffer.data, input.data(), bytes);
  } else {
    copyFromHost(buffer.data, input.contiguous().data(), bytes);
  }
  return buffer;
}

Tensor GpuQueue::takeOutput(DType dtype, Tensor::Dims shape, Buffer buffer) {
  throwAnyFault();
  Tensor output = Tensor::allocate(dtype, std::move(shape));
  if (output.byteCount() > 0) read(output.mutableData(), buffer.data, output.byteCount());
  return output;
}

void GpuQueue::launch(const KernelCall& call) {
  if (call.tasks <= 0) return;
  if (faults_.size() >= kMostUncheckedFaults) throwAnyFault();
  const auto faultBase = static_cast<int32_t>(faults_.size());
  for (const std::string& message : call.source().faults) faults_.push_back(&message);
  const int64_t limit = gridLimit(call.kernel);
  for (int64_t first = 0; first < call.tasks;) {
    const int64_t blocks = std::min(limit, call.tasks - first);
    launchGrid(call, {first, blocks, {faultWord_.get()}, faultBase});
    first += blocks;
  }
}

void GpuQueue::copy(Pointer destination, Pointer source, int64_t bytes) {
  if (destination.base != source.base || std::abs(destination.offset - source.offset) >= bytes) {
    copyApart(destination, source, bytes);
  } else if (destination.offset != source.offset) {
    const Buffer between = allocate(bytes);
    copyApart(between.data, source, bytes);
    copyApart(destination, between.data, bytes);
  }
}

int64_t GpuQueue::readSize(Pointer source) {
  throwAnyFault();
  int64_t size = 0;
  read(&size, source, sizeof(size));
  return size;
}

void GpuQueue::copyToHost(void* destination, Pointer source, int64_t bytes) {
  throwAnyFault();
  read(destination, source, bytes);
}

void GpuQueue::throwAnyFault() {
  if (faults_.empty()) return;
  const int32_t fault = readFault({faultWord_.get()});
  if (fault != format::kNoDeviceFault) {
    ensure(fault >= 0 && fault < std::ssize(faults_), "a kernel reported an unknown fault");
    throw InputError(*faults_[fault]);
  }
  faults_.clear();
}

}  // namespace kiln::runtime
