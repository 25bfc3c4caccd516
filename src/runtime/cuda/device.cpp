#include "runtime/cuda/device.h"

#include "format/compression.h"
#include "runtime/cuda/queue.h"
#include "support/error.h"

namespace kiln::runtime::cuda {
namespace {

/// A kernel must ask for more.
constexpr uint32_t kUsualSharedBytes = 48 * 1024;
constexpr int kFirstToOverlap = 90;

class CudaDevice final : public Device {
 public:
  CudaDevice(const format::Artifact& artifact, int index)
      : context_(Context::of(index)),
        capability_(context_.computeCapability()),
        wanted_(static_cast<int>(artifact.program().target->compute_capability)) {
    if (capability_ < wanted_) {
      throw DeviceError(
          "{} is too old for {}: it is sm_{}, and the model was compiled for sm_{}\n"
          "  hint: compile it for the target cuda:sm_{}",
          context_.label(), artifact.label(), capability_, wanted_, capability_);
    }
    const Context::Scope scope(context_);
    for (const auto& code : artifact.program().device_code) modules_.push_back(load(*code));
    for (const auto& kernel : artifact.program().kernels) kernels_.push_back(find(*kernel, artifact));
    weights_ = context_.upload(artifact.weights());
  }

  const DeviceFacts& facts() const override { return context_.facts(); }
  Pointer weights() const override { return {weights_.get()}; }
  std::shared_ptr<void> allocate(int64_t bytes) const override { return context_.allocate(bytes); }

  std::unique_ptr<Queue> openQueue(const QueueOptions& options) const override {
    return cuda::openQueue(*this, context_, kernels_, options);
  }

 private:
  /// A cubin runs on the later cards of its own generation. For others the driver compiles the PTX.
  Owned load(const format::DeviceCodeT& code) const {
    const bool fits = capability_ / 10 == wanted_ / 10 && !code.binary.empty();
    try {
      return context_.loadModule(format::decompress(fits ? code.binary : code.text));
    } catch (const DeviceError& error) {
      throw DeviceError(
          "{} cannot load this model's {} for sm_{}: {}\n"
          "  hint: the driver may be older than the CUDA toolkit that compiled the model",
          context_.label(), fits ? "cubin" : "PTX", wanted_, error.what());
    }
  }

  Kernel find(const format::KernelT& kernel, const format::Artifact& artifact) const {
    Handle function = nullptr;
    const Result result =
        driver().moduleGetFunction.unchecked(&function, modules_[kernel.code].get(), kernel.symbol.c_str());
    if (result == kNotFound)
      throw ArtifactError("{} lacks the kernel {}", artifact.label(), quote(kernel.symbol));
    if (result != kSuccess) fail(result, driver().moduleGetFunction.name);
    if (kernel.shared_bytes > kUsualSharedBytes) {
      if (kernel.shared_bytes > context_.mostSharedBytes()) {
        throw DeviceError(
            "kernel {} needs {} bytes of shared memory, and {} has {}\n"
            "  hint: compile the model for the target \"cuda\" on this machine",
            quote(kernel.symbol), kernel.shared_bytes, context_.label(), context_.mostSharedBytes());
      }
      driver().funcSetAttribute(function, kFunctionDynamicSharedBytes, static_cast<int>(kernel.shared_bytes));
    }
    const bool overlaps = kernel.overlaps && capability_ >= kFirstToOverlap;
    // Kernels share a multiprocessor only if they divide its memory alike.
    if (overlaps) driver().funcSetAttribute(function, kFunctionSharedMemoryPercent, 100);
    return {function, kernel.threads, kernel.shared_bytes, overlaps};
  }

  const Context& context_;
  const int capability_;
  const int wanted_;
  std::vector<Owned> modules_;
  std::vector<Kernel> kernels_;
  Owned weights_;
};

}  // namespace

std::unique_ptr<Device> openDevice(const format::Artifact& artifact, int index) {
  return std::make_unique<CudaDevice>(artifact, index);
}

Stream identifyStream(int device, void* handle) {
  const Context::Scope scope(Context::of(device));
  if (handle == nullptr) handle = reinterpret_cast<Handle>(kLegacyStream);
  int capturing = 0;
  driver().streamIsCapturing(handle, &capturing);
  if (capturing != 0) {
    throw DeviceError("a model cannot be captured into a CUDA graph; it already replays its launches as one");
  }
  unsigned long long identity = 0;
  driver().streamGetId(handle, &identity);
  return {handle, identity};
}

}  // namespace kiln::runtime::cuda
