#include "runtime/opencl/device.h"

#include "format/compression.h"
#include "format/kernel_abi.h"
#include "runtime/gpu/gpu_queue.h"
#include "runtime/opencl/context.h"
#include "support/error.h"

namespace kiln::runtime::opencl {
namespace {

class OpenClDevice final : public Device {
 public:
  OpenClDevice(const format::Artifact& artifact, int index)
      : context(Context::of(index)),
        program(artifact.program()),
        facts_{DeviceKind::OpenCl, index, context.name()} {
    for (const auto& kernel : program.kernels) checkFits(*kernel);
    for (const auto& code : program.device_code)
      built_.push_back(context.build(format::decompress(code->text)));
    weights_ = context.allocate(std::ssize(artifact.weights()), artifact.weights().data());
  }

  const DeviceFacts& facts() const override { return facts_; }
  Pointer weights() const override { return {weights_.get()}; }
  std::shared_ptr<void> allocate(int64_t bytes) const override { return context.allocate(bytes); }
  std::unique_ptr<Queue> openQueue(const QueueOptions& options) const override;

  /// A kernel object holds its arguments, so each queue needs its own.
  Owned createKernel(uint32_t index) const {
    const format::KernelT& kernel = *program.kernels[index];
    return own(api().createKernel.make(built_[kernel.code].get(), kernel.symbol.c_str()),
               api().releaseKernel);
  }

  const Context& context;
  const format::ProgramT& program;

 private:
  void checkFits(const format::KernelT& kernel) const {
    if (kernel.threads > context.largestWorkGroup()) {
      throw DeviceError("kernel {} needs work-groups of {} threads, and {} allows {}", quote(kernel.symbol),
                        kernel.threads, context.label(), context.largestWorkGroup());
    }
    if (kernel.shared_bytes > context.localMemoryBytes()) {
      throw DeviceError("kernel {} needs {} bytes of local memory, and {} has {}", quote(kernel.symbol),
                        kernel.shared_bytes, context.label(), context.localMemoryBytes());
    }
  }

  const DeviceFacts facts_;
  std::vector<Owned> built_;
  Owned weights_;
};

class OpenClQueue final : public GpuQueue {
 public:
  OpenClQueue(const OpenClDevice& device, const QueueOptions& options)
      : GpuQueue(device, options, device.context.allocate(sizeof(int32_t), &format::kNoDeviceFault)),
        device_(device),
        queue_(device.context.createQueue()),
        kernels_(device.program.kernels.size()) {}

  void begin() override {
    refuseAfterFork();
    GpuQueue::begin();
  }

  void finish() override {
    throwAnyFault();
    api().finish(queue_.get());
  }

  void poison(const Block& block) override {
    constexpr uint8_t kPoison = 0xFF;
    if (block.size == 0) return;
    api().enqueueFillBuffer(queue_.get(), block.memory.get(), &kPoison, 1, 0, block.size, 0, nullptr,
                            nullptr);
  }

  std::chrono::nanoseconds launchTimed(const KernelCall& call) override {
    timed_.emplace();
    launch(call);
    api().finish(queue_.get());
    std::chrono::nanoseconds total{};
    for (const Owned& event : *timed_) total += timeOf(event, kProfilingEnd) - timeOf(event, kProfilingStart);
    timed_.reset();
    return total;
  }

 private:
  static std::chrono::nanoseconds timeOf(const Owned& event, uint32_t moment) {
    uint64_t time = 0;
    api().getEventProfilingInfo(event.get(), moment, sizeof(time), &time, nullptr);
    return std::chrono::nanoseconds(time);
  }

  /// Some devices count threads in 32 bits.
  int64_t gridLimit(uint32_t kernel) const override {
    return INT32_MAX / device_.program.kernels[kernel]->threads;
  }

  void launchGrid(const KernelCall& call, const Grid& grid) override {
    Owned& kernel = kernels_[call.kernel];
    if (!kernel) kernel = device_.createKernel(call.kernel);
    uint32_t position = 0;
    const auto pass = [&](auto value) {
      api().setKernelArg(kernel.get(), position++, sizeof(value), &value);
    };
    for (const Pointer& buffer : call.buffers) {
      pass(buffer.base);
      pass(buffer.offset);
    }
    for (const int64_t size : call.sizes) pass(size);
    pass(grid.firstTask);
    pass(grid.faultWord.base);
    pass(grid.faultBase);

    const size_t threads = device_.program.kernels[call.kernel]->threads;
    const size_t total = threads * grid.blocks;
    Handle event = nullptr;
    api().enqueueNdRangeKernel(queue_.get(), kernel.get(), 1, nullptr, &total, &threads, 0, nullptr,
                               timed_ ? &event : nullptr);
    if (timed_) timed_->push_back(own(event, api().releaseEvent));
  }

  void copyApart(Pointer destination, Pointer source, int64_t bytes) override {
    api().enqueueCopyBuffer(queue_.get(), source.base, destination.base, source.offset, destination.offset,
                            bytes, 0, nullptr, nullptr);
  }

  void write(Pointer destination, const void* source, int64_t bytes) override {
    api().enqueueWriteBuffer(queue_.get(), destination.base, kBlocking, destination.offset, bytes, source, 0,
                             nullptr, nullptr);
  }

  void read(void* destination, Pointer source, int64_t bytes) override {
    api().enqueueReadBuffer(queue_.get(), source.base, kBlocking, source.offset, bytes, destination, 0,
                            nullptr, nullptr);
  }

  int32_t readFault(Pointer faultWord) override {
    int32_t fault = 0;
    read(&fault, faultWord, sizeof(fault));
    return fault;
  }

  static constexpr uint32_t kBlocking = 1;

  const OpenClDevice& device_;
  const Owned queue_;
  std::vector<Owned> kernels_;
  /// The events of the launch that is being timed.
  std::optional<std::vector<Owned>> timed_;
};

std::unique_ptr<Queue> OpenClDevice::openQueue(const QueueOptions& options) const {
  return std::make_unique<OpenClQueue>(*this, options);
}

}  // namespace

std::unique_ptr<Device> openDevice(const format::Artifact& artifact, int index) {
  return std::make_unique<OpenClDevice>(artifact, index);
}

}  // namespace kiln::runtime::opencl
