#include "codegen/gpu/nvrtc.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <vector>

#include "support/error.h"
#include "support/shared_library.h"

namespace kiln::codegen::gpu {
namespace {

using Program = void*;
constexpr int kOldestVersion = 1200;
/// From here on NVRTC keeps a cache, which starts the driver and leaves out the assembler's report.
constexpr int kFirstVersionWithCache = 1209;

SharedLibrary openLibrary() {
  if (const char* path = std::getenv("KILN_NVRTC")) {
    SharedLibrary library({path});
    if (!library)
      throw DeviceError("cannot open the NVRTC library that KILN_NVRTC names: {}", library.failure());
    return library;
  }
  std::vector<std::string> folders{"", "/usr/local/cuda/lib64/"};
  if (const char* toolkit = std::getenv("CUDA_HOME"))
    folders.insert(folders.begin(), std::string(toolkit) + "/lib64/");
  std::vector<std::string> files;
  for (const std::string& folder : folders) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"})
      files.push_back(folder + name);
  }
  // The Python package sets this.
  if (const char* packaged = std::getenv("KILN_PACKAGED_NVRTC")) files.emplace_back(packaged);
  if (SharedLibrary library(files); library) return library;
  throw DeviceError(
      "compiling for CUDA needs NVRTC 12 or later, and libnvrtc.so was not found\n"
      "  hint: install the CUDA toolkit or the Python package nvidia-cuda-nvrtc, "
      "or set KILN_NVRTC to the library's path");
}

struct Nvrtc {
  template <typename... Parameters>
  struct Function {
    Function(const SharedLibrary& library, const char* symbol)
        : name(symbol), call(library.find<int (*)(Parameters...)>(symbol)) {}
    void operator()(Parameters... arguments) const {
      if (const int status = call(arguments...)) throw DeviceError("{} failed with status {}", name, status);
    }

    const char* name;
    int (*call)(Parameters...);
  };

  struct Output {
    Function<Program, size_t*> size;
    Function<Program, char*> copy;

    std::string operator()(Program program) const {
      size_t bytes = 0;
      size(program, &bytes);
      std::string text(bytes, '\0');
      copy(program, text.data());
      return text;
    }
  };

  SharedLibrary library = openLibrary();
  Function<int*, int*> version{library, "nvrtcVersion"};
  Function<int*> countCapabilities{library, "nvrtcGetNumSupportedArchs"};
  Function<int*> listCapabilities{library, "nvrtcGetSupportedArchs"};
  Function<Program*, const char*, const char*, int, const char* const*, const char* const*> create{
      library, "nvrtcCreateProgram"};
  Function<Program*> destroy{library, "nvrtcDestroyProgram"};
  Function<Program, int, const char* const*> compile{library, "nvrtcCompileProgram"};
  Output log{{library, "nvrtcGetProgramLogSize"}, {library, "nvrtcGetProgramLog"}};
  Output ptx{{library, "nvrtcGetPTXSize"}, {library, "nvrtcGetPTX"}};
  Output cubin{{library, "nvrtcGetCUBINSize"}, {library, "nvrtcGetCUBIN"}};
};

/// Returns the version as 100 * major + minor.
int checkSupport(const Nvrtc& nvrtc, int computeCapability) {
  int major = 0;
  int minor = 0;
  nvrtc.version(&major, &minor);
  const int version = 100 * major + minor;
  if (version < kOldestVersion)
    throw DeviceError("compiling for CUDA needs NVRTC 12 or later, not {}.{}", major, minor);
  int count = 0;
  nvrtc.countCapabilities(&count);
  std::vector<int> capabilities(count);
  nvrtc.listCapabilities(capabilities.data());
  if (std::ranges::count(capabilities, computeCapability) == 0)
    throw DeviceError("NVRTC {}.{} cannot compile for sm_{}", major, minor, computeCapability);
  return version;
}

/// The number that stands just before the first `unit`.
uint32_t numberBefore(std::string_view text, std::string_view unit) {
  const size_t end = text.find(unit);
  ensure(end != std::string_view::npos, "the assembler's report is not as expected");
  uint32_t number = 0;
  std::from_chars(text.data() + text.rfind(' ', end - 1) + 1, text.data() + end, number);
  return number;
}

std::map<std::string, CudaCode::Usage> readUsage(std::string_view log) {
  constexpr std::string_view kEntry = "Compiling entry function '";
  std::map<std::string, CudaCode::Usage> usage;
  for (size_t start = log.find(kEntry); start != std::string_view::npos; start = log.find(kEntry)) {
    log.remove_prefix(start + kEntry.size());
    usage[std::string(log.substr(0, log.find('\'')))] = {numberBefore(log, " registers"),
                                                         numberBefore(log, " bytes spill stores")};
  }
  return usage;
}

}  // namespace

CudaCode compileCuda(const std::string& source, int computeCapability) {
  static const Nvrtc nvrtc;
  const std::string architecture = fmt::format("--gpu-architecture=sm_{}", computeCapability);
  // Only the schedules fuse multiplications with additions, as on the CPU.
  std::vector<const char*> options{architecture.c_str(), "--std=c++17", "--fmad=false", "--disable-warnings",
                                   "--ptxas-options=-v"};
  if (checkSupport(nvrtc, computeCapability) >= kFirstVersionWithCache) options.push_back("--no-cache");

  Program program = nullptr;
  nvrtc.create(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr);
  const std::unique_ptr<Program, int (*)(Program*)> owner(&program, nvrtc.destroy.call);
  const int status = nvrtc.compile.call(program, static_cast<int>(options.size()), options.data());
  const std::string log = nvrtc.log(program);
  if (status != 0) throw DeviceError("NVRTC cannot compile the kernels (status {}): {}", status, log.c_str());
  CudaCode code{nvrtc.cubin(program), nvrtc.ptx(program), readUsage(log)};
  code.ptx.pop_back();  // Its terminating zero.
  return code;
}

}  // namespace kiln::codegen::gpu
