#include "codegen/gpu/target.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "format/cpu_features.h"
#include "format/program_generated.h"
#include "loop/kernel.h"
#include "support/error.h"

namespace kiln::codegen::gpu {
namespace {

constexpr int64_t kKilobyte = 1 << 10;

struct Card {
  int computeCapability;
  schedule::Gpu gpu;
};

/// A common card of each generation. Where a multiprocessor has room, a block takes half of its shared
/// memory, so that the next launch can start beside it.
constexpr std::array kCards{
    Card{75, {40, 64 * kKilobyte, 64 * kKilobyte, 512, 0}},
    Card{80, {108, 80 * kKilobyte, 164 * kKilobyte, 512, 1024}},
    Card{86, {82, 99 * kKilobyte, 100 * kKilobyte, 512, 512}},
    Card{90, {132, 112 * kKilobyte, 228 * kKilobyte, 512, 2048, true}},
    Card{100, {148, 112 * kKilobyte, 228 * kKilobyte, 512, 2048, true}},
    Card{120, {84, 99 * kKilobyte, 100 * kKilobyte, 512, 512}},
};

/// What any OpenCL GPU has. The rest of its 32 KB of local memory is for exchanges within warps.
constexpr schedule::Gpu kPortableGpu{16, 30 * kKilobyte, 64 * kKilobyte, 256, 512};

schedule::Gpu describeCard(int computeCapability) {
  const auto after = std::ranges::upper_bound(kCards, computeCapability, {}, &Card::computeCapability);
  if (after == kCards.begin()) {
    throw DeviceError("a card of sm_{} is too old: TensorKiln needs sm_{} or later", computeCapability,
                      after->computeCapability);
  }
  return std::prev(after)->gpu;
}

std::optional<int> parseCard(std::string_view option) {
  int number = 0;
  if (!option.starts_with("sm_")) return std::nullopt;
  const auto [end, problem] = std::from_chars(option.begin() + 3, option.end(), number);
  return problem == std::errc() && end == option.end() && number > 0 ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<Target> resolveGpuTarget(const std::string& name, int (*installedCard)()) {
  const std::string kind = name.substr(0, name.find(':'));
  if (kind != "cuda" && kind != "opencl") return std::nullopt;
  std::optional<int> card;
  bool tf32 = false;
  for (size_t separator = kind.size(); separator < name.size();) {
    const size_t start = separator + 1;
    separator = name.find(',', start);
    const std::string option = name.substr(start, separator - start);
    if (option == "tf32") {
      tf32 = true;
    } else if (card || !parseCard(option)) {
      throw InputError(
          "unknown target {}: after \"{}:\" come one card, such as sm_90, and tf32, with a comma between",
          quote(name), kind);
    } else {
      card = parseCard(option);
    }
  }
  const bool isCuda = kind == "cuda";
  try {
    if (isCuda && !card) card = installedCard();
  } catch (const DeviceError& error) {
    throw DeviceError(
        "the target {} is this machine's card, which cannot be found: {}\n"
        "  hint: name the card to compile for, as in cuda:sm_90",
        quote(name), error.what());
  }
  schedule::Gpu gpu = card ? describeCard(*card) : kPortableGpu;
  gpu.tf32 = tf32;
  return Target{.name = name,
                .architecture = std::string(format::hostArchitecture()),
                .cpu = card ? fmt::format("{}:sm_{}", kind, *card) : kind,
                .machine = {.vectorBytes = loop::kWideAccessBytes, .gpu = gpu},
                .device = isCuda ? format::Device::Cuda : format::Device::OpenCl,
                .computeCapability = isCuda ? *card : 0};
}

}  // namespace kiln::codegen::gpu
