#include "runtime/cuda/device.h"

#include <sstream>

#include "format/compression.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/queue.h"
#include "support/error.h"

namespace kiln::runtime::cuda {
namespace {

/// A kernel must ask for more.
constexpr uint32_t kUsualSharedBytes = 48 * 1024;
constexpr int kFirstToOverlap = 90;

/// Empty unless the driver is older than the NVRTC that wrote the PTX, which its opening comment names.
std::string hintOnVersions(const std::string& ptx) {
  constexpr std::string_view kLead = ", release ";
  const size_t start = ptx.find(kLead);
  if (start == std::string::npos) return {};
  int major = 0;
  int minor = 0;
  char point = 0;
  std::istringstream(ptx.substr(start + kLead.size(), 8)) >> major >> point >> minor;
  const int installed = cudaDriverVersion();
  if (installed >= 100 * major + minor) return {};
  return fmt::format(
      "\n  hint: NVRTC {0}.{1} compiled it, so its cubin needs a driver for CUDA {0} and its PTX one "
      "for {0}.{1}. This one is for {2}.{3}: update it, or compile for this card with an NVRTC of CUDA {2}",
      major, minor, installed / 100, installed % 100);
}

class CudaDevice final : public Device {
 public:
  CudaDevice(const format::Artifact& artifact, int index)
      : context_(Context::of(index)),
        lease_(context_.lease()),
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
  /// A cubin runs on the later cards of its own generation. For others, and where the driver refuses the
  /// cubin all the same, it compiles the PTX.
  Owned load(const format::DeviceCodeT& code) const {
    std::string refusals;
    const auto attempt = [&](const char* kind, const std::string& image) {
      Result result = kSuccess;
      Owned module = context_.loadModule(image, result);
      if (result == kOutOfMemory) fail(result, driver().moduleLoadData.name);
      if (!module)
        refusals += fmt::format("\n  its {}: {}", kind, explain(result, driver().moduleLoadData.name));
      return module;
    };
    const bool fits = capability_ / 10 == wanted_ / 10 && !code.binary.empty();
    if (Owned module = fits ? attempt("cubin", format::decompress(code.binary)) : nullptr) return module;
    const std::string ptx = format::decompress(code.text);
    if (Owned module = attempt("PTX", ptx)) return module;
    throw DeviceError("{} cannot load this model's code for sm_{}{}{}", context_.label(), wanted_, refusals,
                      hintOnVersions(ptx));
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
  /// It goes last, and frees the rest.
  const Owned lease_;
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
  const Context& context = Context::of(device);
  const Context::Scope scope(context);
  if (handle == nullptr) handle = reinterpret_cast<Handle>(kLegacyStream);
  int status = kNotCapturing;
  const Result result = driver().streamIsCapturing.unchecked(handle, &status);
  if (result == kImplicitCapture) {
    throw DeviceError(
        "CUDA's default stream cannot be used while a stream that it waits for is being captured\n"
        "  hint: name the stream that the model is to run on");
  }
  if (result != kSuccess) fail(result, driver().streamIsCapturing.name);
  // Asking for its identity would end the capture.
  if (status != kNotCapturing) return {handle, 0, Capture::of(context, handle)};
  unsigned long long identity = 0;
  driver().streamGetId(handle, &identity);
  return {handle, identity};
}

}  // namespace kiln::runtime::cuda
