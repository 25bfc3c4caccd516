// The kernels that the mock driver can run.

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "world.h"

namespace kiln::test::mock {
namespace {

constexpr unsigned kMostThreads = 1024;

void runCopy(const std::vector<int64_t>& words) {
  const int64_t unit = words[3];
  for (int64_t index = 0; index < words[2]; ++index) {
    int64_t source = words[1];
    int64_t rest = index;
    for (int64_t axis = 0; axis < words[4]; ++axis) {
      source += rest % words[5 + 2 * axis] * words[6 + 2 * axis];
      rest /= words[5 + 2 * axis];
    }
    if (source % unit != 0 || words[0] % unit != 0) misuse("a misaligned copy");
    std::memcpy(at(words[0] + index * unit, unit), at(source, unit), unit);
  }
}

/// See kSource in tests/cpp/gpu/programs.h.
void runTestKernel(const Node& node) {
  const std::vector<int64_t>& words = node.words;
  const int64_t firstTask = words[words.size() - 3];
  const auto item = [&](int buffer, int64_t index) { return at<int64_t>(words[buffer] + 8 * index); };
  for (int64_t task = firstTask; task < firstTask + node.blocks; ++task) {
    if (node.entry->name == "add") {
      *item(0, task) = *item(1, task) + *item(2, task);
    } else if (const int64_t index = *item(2, task); index >= 0 && index < words[3]) {
      *item(0, task) = *item(1, index);
    } else {
      auto* fault = at<int32_t>(words[5]);
      *fault = std::min(*fault, static_cast<int32_t>(words[6]) + (index < 0 ? 0 : 1));
    }
  }
}

void runAsCopy(const std::vector<int64_t>& words, const std::string& howMuch) {
  const auto sizeOf = [](int64_t address) { return world().allocations.at(address); };
  const size_t bytes = howMuch == "all" ? std::min(sizeOf(words[0]), sizeOf(words[1])) : std::stoul(howMuch);
  std::memcpy(at(words[1], bytes), at(words[0], bytes), bytes);
}

int wordCountOf(const std::string& kernel) {
  if (kernel == "kiln_check_fault") return 1;
  if (kernel == "kiln_copy" || kernel == "add") return 6;
  return kernel == "look_up" ? 7 : 2;
}

}  // namespace

Node nodeOf(const KernelNode& launch) {
  const auto& entry = *static_cast<const Entry*>(launch.function);
  if (!entry.module->isLoaded) misuse("a launch from a module that has been unloaded");
  require(entry.module->context == currentContext(), kInvalidHandle);
  require(launch.grid[0] > 0 && launch.grid[0] <= INT32_MAX && launch.grid[1] * launch.grid[2] == 1,
          kInvalidValue);
  require(launch.block[0] > 0 && launch.block[0] <= kMostThreads && launch.block[1] * launch.block[2] == 1,
          kInvalidValue);
  require(launch.sharedBytes <= entry.sharedBytes, kInvalidValue);
  Node node{&entry, launch.grid[0]};
  for (int i = 0; i < wordCountOf(entry.name); ++i)
    node.words.push_back(*static_cast<int64_t*>(launch.parameters[i]));
  if (entry.name == "kiln_copy") {
    const auto* axes = static_cast<int64_t*>(launch.parameters[5]);
    node.words.insert(node.words.end(), axes + 1, axes + 16);
  }
  return node;
}

void run(const Node& node) {
  if (mockCuda().stickyError != kSuccess) return;
  if (node.entry == nullptr) return node.work();
  if (!node.entry->module->isLoaded) misuse("a kernel's module was unloaded before it ran");
  const std::string& name = node.entry->name;
  if (name == "kiln_copy") {
    runCopy(node.words);
  } else if (name == "kiln_check_fault") {
    if (*at<int32_t>(node.words[0]) != INT32_MAX) mockCuda().stickyError = kAssertion;
  } else if (name == "add" || name == "look_up") {
    runTestKernel(node);
  } else if (const char* howMuch = std::getenv("MOCK_CUDA_COPIES")) {
    runAsCopy(node.words, howMuch);
  }
}

}  // namespace kiln::test::mock
