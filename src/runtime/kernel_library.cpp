#include "runtime/kernel_library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <system_error>
#include <vector>

#include "format/cpu_features.h"
#include "format/file_errors.h"
#include "support/atomic_file.h"
#include "support/error.h"

namespace kiln::runtime {
namespace {

/// Linux saves AMX's registers only for a process that has asked. A forked child inherits the answer.
void askForTileRegisters() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) != 0) {
    throw DeviceError(
        "Linux does not let this process use AMX: {}\n"
        "  hint: that takes Linux 5.16, and signal stacks with room for the tile registers",
        std::generic_category().message(errno));
  }
#endif
}

void checkHostCanRun(const format::Artifact& artifact) {
  const format::TargetT& target = *artifact.program().target;
  if (target.architecture != format::hostArchitecture()) {
    throw ArtifactError("{} was compiled for the architecture {}, and this machine is {}", artifact.label(),
                        quote(target.architecture), quote(format::hostArchitecture()));
  }
  std::vector<std::string> missing;
  for (const std::string& feature : target.features) {
    if (!format::hostHasFeature(feature)) missing.push_back(quote(feature));
  }
  if (missing.empty()) {
    if (std::ranges::count(target.features, "amx-tile") > 0) askForTileRegisters();
    return;
  }
  throw ArtifactError(
      "{} was compiled for the CPU {} and needs features that this machine lacks: {}\n"
      "  hint: compile the model on this machine, or for a target that it can run",
      artifact.label(), quote(target.cpu), fmt::join(missing, ", "));
}

/// dlopen answers a path that it has seen with the library that it loaded then, and descriptor numbers are
/// reused. So each path spells a serial number, in binary, with steps that lead nowhere.
std::string uniquePathTo(const Descriptor& file) {
  static std::atomic<uint64_t> serial = 0;
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = ++serial; bits != 0; bits >>= 1) path += (bits & 1) != 0 ? "./" : "/";
  return path + std::to_string(file.number());
}

void* openCopyOfCode(const format::Artifact& artifact) {
  checkHostCanRun(artifact);
  return format::withArtifactErrors([&] {
    AtomicFile copy("");
    copy.append(artifact.code());
    void* handle = dlopen(uniquePathTo(copy.descriptor()).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) throw ArtifactError("cannot load the code of {}: {}", artifact.label(), dlerror());
    return handle;
  });
}

}  // namespace

KernelLibrary::KernelLibrary(const format::Artifact& artifact)
    : label_(artifact.label()), handle_(openCopyOfCode(artifact), dlclose) {}

format::KernelFunction KernelLibrary::find(const std::string& symbol) const {
  void* address = dlsym(handle_.get(), symbol.c_str());
  if (address == nullptr) throw ArtifactError("{} lacks the kernel {}", label_, quote(symbol));
  return reinterpret_cast<format::KernelFunction>(address);
}

}  // namespace kiln::runtime
