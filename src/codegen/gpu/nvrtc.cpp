#include "codegen/gpu/nvrtc.h"

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <optional>
#include <sstream>
#include <vector>

#include "codegen/gpu/nvrtc_library.h"
#include "support/error.h"

namespace kiln::codegen::gpu {
namespace {

struct Chosen {
  Nvrtc nvrtc;
  std::string identity;
};

/// In the order of preference.
std::vector<std::string> usualFiles() {
  std::vector<std::string> folders{"", "/usr/local/cuda/lib64/"};
  if (const char* toolkit = std::getenv("CUDA_HOME"))
    folders.insert(folders.begin(), {toolkit + std::string("/lib64/"), toolkit + std::string("/lib/")});
  std::vector<std::string> files;
  for (const std::string& folder : folders) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"})
      files.push_back(folder + name);
  }
  // The Python package sets this, with a path on each line.
  const char* packaged = std::getenv("KILN_PACKAGED_NVRTC");
  std::istringstream lines(packaged != nullptr ? packaged : "");
  for (std::string path; std::getline(lines, path);) files.push_back(path);
  return files;
}

/// NVRTC asks the loader for its builtins by name, which not every build makes look beside it. One that is
/// loaded already is found. A file without a folder may be any of the others, which someone has loaded.
void loadBuiltins(const Nvrtc& nvrtc, const std::string& file, const std::vector<std::string>& others) {
  std::vector<std::string> places;
  const auto addBeside = [&](const std::filesystem::path& library) {
    std::error_code missing;
    const auto real = library.has_parent_path() ? std::filesystem::canonical(library, missing) : "";
    if (!real.empty()) places.push_back(real.parent_path() / nvrtc.builtinsName());
  };
  addBeside(file);
  places.push_back(nvrtc.builtinsName());
  for (const std::string& other : others) addBeside(other);
  const SharedLibrary staysLoaded(places);
}

/// Only compiling shows that an installation is whole. The comment that opens its PTX names the build.
Chosen tryOut(const Nvrtc& nvrtc, int computeCapability) {
  const std::string ptx = nvrtc.compile("", computeCapability).ptx;
  return {nvrtc, ptx.substr(0, ptx.find(".version"))};
}

/// A driver loads the cubins of its own major version of CUDA, and PTX only up to its own minor version.
enum class DriverFit : uint8_t { Nothing, Cubins, All };

DriverFit fitOf(const Nvrtc& nvrtc, int driverVersion) {
  if (driverVersion == 0 || nvrtc.version() <= driverVersion) return DriverFit::All;
  return nvrtc.version() / 100 == driverVersion / 100 ? DriverFit::Cubins : DriverFit::Nothing;
}

Chosen openNamed(const std::string& file, int computeCapability) {
  const SharedLibrary library({file});
  if (!library)
    throw DeviceError("cannot open the NVRTC library that KILN_NVRTC names: {}", library.failure());
  const Nvrtc nvrtc(library);
  loadBuiltins(nvrtc, file, {});
  return tryOut(nvrtc, computeCapability);
}

/// One that the driver has no use for is still taken if there is no other, as the model may run elsewhere.
Chosen searchFor(CudaMachine machine) {
  const std::vector<std::string> files = usualFiles();
  std::optional<Chosen> best;
  const auto fit = [&](const Nvrtc& nvrtc) { return fitOf(nvrtc, machine.driverVersion); };
  std::string refusals;
  for (const std::string& file : files) {
    const SharedLibrary library({file});
    if (!library) continue;
    try {
      const Nvrtc nvrtc(library);
      if (best && fit(nvrtc) <= fit(best->nvrtc)) continue;
      loadBuiltins(nvrtc, file, files);
      best = tryOut(nvrtc, machine.computeCapability);
      if (fit(nvrtc) == DriverFit::All) break;
    } catch (const DeviceError& error) {
      refusals += fmt::format("\n  {}: {}", file, error.what());
    }
  }
  if (best) return *best;
  throw DeviceError(
      "compiling for CUDA needs NVRTC 12 or later, and {}{}\n"
      "  hint: install the CUDA toolkit or the Python package nvidia-cuda-nvrtc{}, "
      "or set KILN_NVRTC to the library's path",
      refusals.empty() ? "libnvrtc.so was not found" : "none that was found will do", refusals,
      machine.driverVersion / 100 == 12 ? "-cu12" : "");
}

const Chosen& chooseNvrtc(CudaMachine machine) {
  static std::mutex mutex;
  static std::map<CudaMachine, Chosen> chosen;
  const std::lock_guard lock(mutex);
  if (!chosen.contains(machine)) {
    const char* named = std::getenv("KILN_NVRTC");
    const bool isNamed = named != nullptr && *named != 0;
    chosen.emplace(machine, isNamed ? openNamed(named, machine.computeCapability) : searchFor(machine));
  }
  return chosen.at(machine);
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

CudaCode compileCuda(const std::string& source, CudaMachine machine) {
  Nvrtc::Results results = chooseNvrtc(machine).nvrtc.compile(source, machine.computeCapability);
  return {std::move(results.cubin), std::move(results.ptx), readUsage(results.log)};
}

std::string identifyNvrtc(CudaMachine machine) { return chooseNvrtc(machine).identity; }

}  // namespace kiln::codegen::gpu
