#include "codegen/gpu/nvrtc_library.h"

#include <algorithm>
#include <memory>

#include "support/error.h"

namespace kiln::codegen::gpu {
namespace {

constexpr int kOldestVersion = 1200;
/// From here on NVRTC keeps a cache, which starts the driver and leaves out the assembler's report.
constexpr int kFirstVersionWithCache = 1209;

}  // namespace

template <typename... Parameters>
void Nvrtc::call(const char* function, Parameters... arguments) const {
  if (const int status = library_.find<int (*)(Parameters...)>(function)(arguments...))
    throw DeviceError("{} failed with status {}", function, status);
}

Nvrtc::Nvrtc(SharedLibrary library) : library_(std::move(library)) {
  int major = 0;
  int minor = 0;
  call("nvrtcVersion", &major, &minor);
  version_ = 100 * major + minor;
  if (version_ < kOldestVersion) throw DeviceError("{} is too old", label());
  int count = 0;
  call("nvrtcGetNumSupportedArchs", &count);
  capabilities_.resize(count);
  call("nvrtcGetSupportedArchs", capabilities_.data());
}

std::string Nvrtc::label() const { return fmt::format("NVRTC {}.{}", version_ / 100, version_ % 100); }

std::string Nvrtc::builtinsName() const {
  return fmt::format("libnvrtc-builtins.so.{}.{}", version_ / 100, version_ % 100);
}

std::string Nvrtc::fetch(void* program, const std::string& result) const {
  size_t bytes = 0;
  call(("nvrtcGet" + result + "Size").c_str(), program, &bytes);
  std::string contents(bytes, '\0');
  call(("nvrtcGet" + result).c_str(), program, contents.data());
  return contents;
}

Nvrtc::Results Nvrtc::compile(const std::string& source, int computeCapability) const {
  if (std::ranges::count(capabilities_, computeCapability) == 0)
    throw DeviceError("{} cannot compile for sm_{}", label(), computeCapability);
  const std::string architecture = fmt::format("--gpu-architecture=sm_{}", computeCapability);
  // Only the schedules fuse multiplications with additions, as on the CPU.
  std::vector<const char*> options{architecture.c_str(), "--std=c++17", "--fmad=false", "--disable-warnings",
                                   "--ptxas-options=-v"};
  if (version_ >= kFirstVersionWithCache) options.push_back("--no-cache");

  const auto destroy = library_.find<int (*)(void**)>("nvrtcDestroyProgram");
  const auto run = library_.find<int (*)(void*, int, const char* const*)>("nvrtcCompileProgram");
  const char* const* const noHeaders = nullptr;
  void* program = nullptr;
  call("nvrtcCreateProgram", &program, source.c_str(), "kernels.cu", 0, noHeaders, noHeaders);
  const std::unique_ptr<void*, decltype(destroy)> owner(&program, destroy);
  const int status = run(program, static_cast<int>(options.size()), options.data());
  const std::string log = fetch(program, "ProgramLog");
  if (status != 0)
    throw DeviceError("{} cannot compile the kernels (status {}): {}", label(), status, log.c_str());
  Results results{fetch(program, "CUBIN"), fetch(program, "PTX"), log};
  results.ptx.pop_back();  // Its terminating zero.
  return results;
}

}  // namespace kiln::codegen::gpu
