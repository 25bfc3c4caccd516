// Which code the mock driver loads, and its launches.

#include <elf.h>

#include <cstdlib>
#include <cstring>
#include <string_view>

#include "world.h"

namespace kiln::test::mock {
namespace {

struct Image {
  bool isCubin;
  int computeCapability;
  /// Of the CUDA that made it, as cuDriverGetVersion would give it. 0 if the image does not say.
  int version;
};

int numberAfter(std::string_view text, std::string_view words) {
  const size_t start = text.find(words);
  return start == std::string_view::npos ? 0 : std::stoi(std::string(text.substr(start + words.size(), 8)));
}

int versionIn(std::string_view text) {
  const size_t start = text.find(", release ");
  if (start == std::string_view::npos) return 0;
  return 1000 * numberAfter(text, ", release ") + 10 * numberAfter(text.substr(start), ".");
}

/// The tests of the runtime have a text that starts with "cubin" in place of one.
Image describe(const char* image) {
  if (std::strncmp(image, ELFMAG, SELFMAG) != 0) {
    const std::string_view text(image);
    return {text.starts_with("cubin"), numberAfter(text, ".target sm_"), versionIn(text)};
  }
  Elf64_Ehdr header{};
  std::memcpy(&header, image, sizeof(header));
  if (header.e_ident[EI_ABIVERSION] < 8) return {true, static_cast<int>(header.e_flags & 0xFF), 12000};
  return {true, static_cast<int>(header.e_flags >> 8 & 0xFF), versionIn({image, header.e_shoff})};
}

void checkLoadable(Image image) {
  if (std::getenv("MOCK_CUDA_TAKES_ANY_NVRTC") != nullptr) image.version = 0;
  const MockCuda& machine = mockCuda();
  require(image.computeCapability > 0, kInvalidImage);
  require(image.computeCapability <= machine.computeCapability, kNoBinaryForGpu);
  if (!image.isCubin) return require(image.version <= machine.version, kUnsupportedPtxVersion);
  require(image.computeCapability / 10 == machine.computeCapability / 10, kNoBinaryForGpu);
  require(image.version / 1000 <= machine.version / 1000 && !machine.refusesCubins, kInvalidImage);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Result cuModuleLoadData(Handle* module, const void* image) {
  return unsafeCall(__func__, [&] {
    checkLoadable(describe(static_cast<const char*>(image)));
    const std::string& text = mockCuda().images.emplace_back(static_cast<const char*>(image));
    *module = &world().modules.emplace_back(Module{currentContext()});
    const bool isRuntimes = text.find(".entry kiln_c") != std::string::npos;  // Those are never unloaded.
    if (!isRuntimes) ++mockCuda().liveObjects;
  });
}

Result cuModuleUnload(Handle module) {
  return unsafeCall(__func__, [&] {
    static_cast<Module*>(module)->isLoaded = false;
    --mockCuda().liveObjects;
  });
}

Result cuModuleGetFunction(Handle* function, Handle handle, const char* name) {
  auto* module = static_cast<Module*>(handle);
  return call(__func__, [&] { *function = &module->entries.emplace_back(Entry{name, module}); });
}

Result cuFuncSetAttribute(Handle function, int attribute, int value) {
  return call(__func__, [&] {
    require(value <= (attribute == kFunctionDynamicSharedBytes ? kMostSharedBytes : 100), kInvalidValue);
    if (attribute == kFunctionDynamicSharedBytes) static_cast<Entry*>(function)->sharedBytes = value;
  });
}

Result cuLaunchKernelEx(const LaunchConfig* config, Handle function, void** parameters, void**) {
  return call(__func__, [&] {
    auto [grid, block, sharedBytes, stream, attributes, attributeCount] = *config;
    Node node = nodeOf(
        {function, {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, sharedBytes, parameters});
    node.overlaps = attributeCount > 0;
    require(!node.overlaps || mockCuda().computeCapability >= 90, kInvalidValue);
    require(!node.overlaps || !streamFor(stream).capture || mockCuda().version >= 12030,
            kUnsupportedInCapture);
    enqueue(stream, node);
  });
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace kiln::test::mock
