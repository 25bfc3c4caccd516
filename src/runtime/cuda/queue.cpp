#include "runtime/cuda/queue.h"

#include <algorithm>
#include <utility>

#include "format/kernel_abi.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/copy_kernel.h"
#include "runtime/cuda/fault_kernel.h"
#include "runtime/gpu/gpu_queue.h"
#include "runtime/switches.h"
#include "support/error.h"

namespace kiln::runtime::cuda {
namespace {

/// A longer run goes to the driver in pieces, and is not made a graph.
constexpr size_t kLongestBatch = 8192;
/// Reading the device's clock costs as much as a small kernel does, so that is spread over repeats.
constexpr int kTimedRepeats = 20;

/// It lies in the host's memory, so that looking at it takes no copy. Kernels touch it only when they fault.
Owned createFaultWord(const Context& context) {
  Owned word = context.allocateMapped(sizeof(int32_t));
  *static_cast<int32_t*>(word.get()) = format::kNoDeviceFault;
  return word;
}

Batch repeated(const Batch& batch, int times) {
  Batch result;
  for (int time = 0; time < times; ++time) {
    for (Batch::Launch launch : batch.launches) {
      launch.endWord += result.words.size();
      launch.overlaps = 0;
      result.launches.push_back(launch);
    }
    result.words.insert(result.words.end(), batch.words.begin(), batch.words.end());
  }
  return result;
}

using Held = std::pair<std::weak_ptr<Block>, Owned>;

bool isDropped(const Held& held) { return held.first.expired(); }

/// It keeps to one stream for life, which is what orders the uses of its memory from run to run. One
/// that is opened during a capture serves only that, and never waits.
class CudaQueue final : public GpuQueue {
 public:
  CudaQueue(const Device& device, const Context& context, std::span<const Kernel> kernels,
            const QueueOptions& options)
      : GpuQueue(device, options, createFaultWord(context)),
        context_(context),
        kernels_(kernels),
        ownStream_(options.stream ? nullptr : context.createStream()),
        stream_(options.stream ? options.stream->handle : ownStream_.get()),
        capture_(options.stream ? options.stream->capture.get() : nullptr),
        usesGraphs_(!options.preparing && capture_ == nullptr && !environmentSays("KILN_CUDA_GRAPHS", "0")),
        // Kernels read prepared memory before they wait, so they must not overlap those that write it.
        // Drivers before CUDA 12.3 cannot capture an overlap.
        overlaps_(!options.preparing && capture_ == nullptr && !environmentSays("KILN_CUDA_OVERLAP", "0")) {}

  /// A run that has failed may have left a transfer from the caller's memory under way.
  ~CudaQueue() override {
    if (mustWait_) driver().streamSynchronize.unchecked(stream_);
  }

  void begin() override {
    scope_.emplace(context_);
    GpuQueue::begin();
    batchIsWholeRun_ = true;
  }

  void finish() override {
    ending_ = true;
    if (capture_ == nullptr) context_.tidy();
    throwAnyFault();
    submit();
    if (mustWait_) wait();
    held_.clear();
    ending_ = false;
    scope_.reset();
  }

  void noteEnding() override { ending_ = true; }

  Buffer allocate(int64_t bytes) override {
    Buffer buffer;
    try {
      buffer = GpuQueue::allocate(bytes);
    } catch (const DeviceError&) {
      if (capture_ != nullptr || !std::ranges::any_of(held_, isDropped)) throw;
      submit();
      wait();
      std::erase_if(held_, isDropped);
      buffer = GpuQueue::allocate(bytes);
    }
    held_.emplace_back(buffer.block, buffer.block->memory);
    if (capture_ != nullptr) capture_->keep(buffer.block->memory);
    return buffer;
  }

  void poison(const Block& block) override {
    submit();
    if (block.size > 0) driver().memsetD8Async(addressOf(block.start()), 0xFF, block.size, stream_);
    noteWork();
  }

  Buffer bindInput(const Tensor& input, int64_t bytes, Place place) override {
    if (place == Place::Host && capture_ != nullptr) {
      const Owned value = context_.upload({input.contiguous().data(), static_cast<size_t>(bytes)});
      capture_->keep(value);
      return {{value.get()}};
    }
    if (place == Place::Host || bytes == 0) return GpuQueue::bindInput(input, bytes, place);
    const Pointer data{const_cast<std::byte*>(input.data())};
    if (addressOf(data) % format::kDeviceAlignment == 0 && input.isRowMajor()) return {data};
    const int64_t elementBytes = byteSize(input.dtype());
    std::vector<CopyAxis> axes;
    for (size_t i = 0; i < input.shape().size(); ++i)
      axes.push_back({input.shape()[i], input.strides()[i] * elementBytes});
    Buffer buffer = allocate(bytes);
    addCopy(context_, batch_, addressOf(buffer.data), addressOf(data), axes, elementBytes);
    return buffer;
  }

  Tensor takeOutput(DType dtype, Tensor::Dims shape, Buffer buffer) override {
    if (ownStream_) return GpuQueue::takeOutput(dtype, std::move(shape), std::move(buffer));
    return {dtype, std::move(shape), buffer.data.address(), std::move(buffer.block)};
  }

  std::chrono::nanoseconds launchTimed(const KernelCall& call) override {
    submit();
    launch(call);
    if (batch_.launches.empty()) return {};
    const Graph graph(context_, repeated(batch_, kTimedRepeats));
    batch_.clear();
    const Owned start = context_.createEvent(0);
    const Owned end = context_.createEvent(0);
    graph.launch(stream_);  // Keeps the device busy while the rest is queued.
    driver().eventRecord(start.get(), stream_);
    graph.launch(stream_);
    driver().eventRecord(end.get(), stream_);
    wait();
    float milliseconds = 0;
    driver().eventElapsedTime(&milliseconds, start.get(), end.get());
    return std::chrono::nanoseconds(static_cast<int64_t>(1e6 * milliseconds / kTimedRepeats));
  }

  void* lendStream() override {
    submit();
    noteWork();
    return stream_;
  }

 private:
  int64_t gridLimit(uint32_t) const override { return INT32_MAX; }

  void launchGrid(const KernelCall& call, const Grid& grid) override {
    if (batch_.launches.size() >= kLongestBatch) submit();
    std::vector<uint64_t>& words = batch_.words;
    for (const Pointer& buffer : call.buffers) words.push_back(addressOf(buffer));
    uint64_t sizesHash = 0;
    for (const int64_t size : call.sizes) {
      words.push_back(size);
      sizesHash = sizesHash * 0x9E3779B97F4A7C15 + size;
    }
    words.push_back(grid.firstTask);
    words.push_back(addressOf(grid.faultWord));
    words.push_back(grid.faultBase);
    const Kernel& kernel = kernels_[call.kernel];
    // Never the first of a batch, which may follow a transfer or a stranger's kernel.
    const bool overlaps =
        overlaps_ && kernel.overlaps && !batch_.launches.empty() && batch_.launches.back().kernel->overlaps;
    batch_.launches.push_back(
        {&kernel, static_cast<uint32_t>(grid.blocks), overlaps ? 1U : 0U, words.size(), sizesHash});
  }

  void copyApart(Pointer destination, Pointer source, int64_t bytes) override {
    if (batch_.launches.size() >= kLongestBatch) submit();
    addCopy(context_, batch_, addressOf(destination), addressOf(source), {}, bytes);
  }

  /// The driver may read the source at any time before the stream has passed this point.
  void write(Pointer destination, const void* source, int64_t bytes) override {
    if (capture_ != nullptr) refuseCapture("the model copies from the host");
    submit();
    driver().memcpyHtoDAsync(addressOf(destination), source, bytes, stream_);
    mustWait_ = true;
  }

  void awaitWrites() override { wait(); }

  void read(void* destination, Pointer source, int64_t bytes) override {
    if (capture_ != nullptr)
      refuseCapture(
          "a size or a branch of the model depends on data, which it must read back from the device");
    submit();
    driver().memcpyDtoHAsync(destination, addressOf(source), bytes, stream_);
    wait();
  }

  int32_t readFault(Pointer faultWord) override {
    if (capture_ != nullptr) {
      addFaultCheck(context_, batch_, addressOf(faultWord));
      return format::kNoDeviceFault;
    }
    submit();
    wait();
    return *static_cast<const int32_t*>(faultWord.base);
  }

  /// Gives the batch to the driver.
  void submit() {
    if (batch_.launches.empty()) return;
    const bool replays = usesGraphs_ && ending_ && batchIsWholeRun_ && batch_.launches.size() > 1;
    if (const Graph* graph = replays ? graphs_.find(context_, batch_) : nullptr) {
      graph->launch(stream_);
    } else {
      batch_.launchEach(stream_);
    }
    batch_.clear();
    std::erase_if(held_, isDropped);
    batchIsWholeRun_ = false;
    noteWork();
  }

  void noteWork() { mustWait_ = mustWait_ || ownStream_ != nullptr; }

  void wait() {
    driver().streamSynchronize(stream_);
    mustWait_ = false;
  }

  const Context& context_;
  const std::span<const Kernel> kernels_;
  const Owned ownStream_;
  Handle stream_;
  /// It owns this queue.
  Capture* const capture_;
  const bool usesGraphs_;
  const bool overlaps_;

  std::optional<Context::Scope> scope_;
  Batch batch_;
  /// The memory of the run's blocks. The cache may drop one that the batch is yet to use.
  std::vector<Held> held_;
  GraphCache graphs_;
  bool batchIsWholeRun_ = true;
  /// The routine has no more work to add.
  bool ending_ = false;
  /// The run may not end before the device has caught up.
  bool mustWait_ = false;
};

}  // namespace

std::unique_ptr<Queue> openQueue(const Device& device, const Context& context,
                                 std::span<const Kernel> kernels, const QueueOptions& options) {
  const Context::Scope scope(context);
  return std::make_unique<CudaQueue>(device, context, kernels, options);
}

}  // namespace kiln::runtime::cuda
