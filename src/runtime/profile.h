#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/tensor.h"

namespace kiln::runtime {

/// One launch of one run. The text belongs to the model.
struct LaunchRecord {
  /// The position of the instruction in the program. A loop repeats it.
  size_t instruction = 0;
  std::string_view symbol;
  std::string_view description;
  std::span<const std::string> nodes;
  int64_t tasks = 0;
  int64_t flops = 0;
  int64_t bytes = 0;
  std::chrono::steady_clock::time_point start;
  std::chrono::nanoseconds duration{};
  /// How much faster than float32 its products can be.
  double unitRate = 1;
};

using Profile = std::vector<LaunchRecord>;

/// Told what each run of a region took and gave, in the host's memory. The tensors last until it returns.
using RegionWatcher =
    std::function<void(size_t region, const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs)>;

/// Given a copy of the results of each launch among Program.steps as soon as it has run, in the host's
/// memory.
using StepWatcher = std::function<void(size_t step, std::vector<Tensor> results)>;

}  // namespace kiln::runtime
