#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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
};

using Profile = std::vector<LaunchRecord>;

}  // namespace kiln::runtime
