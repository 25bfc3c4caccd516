#include "runtime/routine.h"

#include <algorithm>
#include <type_traits>

#include "format/visit_action.h"

namespace kiln::runtime {
namespace {

/// A node of a region may take one for its result, and one as a workspace.
constexpr size_t kScratchBlocksPerNode = 2;

/// Copies `items` to the end of `pool`, which must have the room reserved.
template <typename Item>
std::span<const Item> appendTo(std::vector<Item>& pool, const std::vector<Item>& items) {
  return {pool.insert(pool.end(), items.begin(), items.end()), items.size()};
}

}  // namespace

Routine::Routine(const std::vector<std::unique_ptr<format::InstructionT>>& instructions) {
  size_t addressCount = 0;
  size_t sizeCount = 0;
  for (const auto& instruction : instructions) {
    if (const format::LaunchT* launch = instruction->action.AsLaunch()) {
      addressCount += launch->buffers.size();
      sizeCount += launch->sizes.size();
    }
  }
  addresses_.reserve(addressCount);
  sizeRegisters_.reserve(sizeCount);
  steps_.reserve(instructions.size());

  for (const auto& instruction : instructions) {
    format::visitAction(instruction->action, [&]<typename Action>(const Action& action) {
      if constexpr (std::is_same_v<Action, format::LaunchT>) {
        steps_.emplace_back(BoundLaunch{action.kernel, appendTo(addresses_, action.buffers),
                                        appendTo(sizeRegisters_, action.sizes), action.tasks,
                                        action.scratch_bytes, action.flops, action.bytes, &action});
      } else if constexpr (std::is_same_v<Action, format::RunRegionT>) {
        steps_.emplace_back(&action);
      } else {
        steps_.emplace_back(action);
      }
    });
  }
}

size_t Routine::allocationCount(const format::ProgramT& program) const {
  size_t count = 0;
  for (const Step& step : steps_) {
    if (std::holds_alternative<format::AllocateT>(step)) ++count;
    if (const auto* run = std::get_if<const format::RunRegionT*>(&step)) {
      count += (*run)->inputs.size() + (*run)->outputs.size() +
               kScratchBlocksPerNode * program.regions[(*run)->region]->nodes.size();
    }
  }
  return count;
}

int64_t Routine::scratchBytes(std::span<const int64_t> sizes) const {
  int64_t most = 0;
  for (const Step& step : steps_) {
    if (const auto* launch = std::get_if<BoundLaunch>(&step))
      most = std::max(most, sizes[launch->scratchBytes]);
  }
  return most;
}

}  // namespace kiln::runtime
