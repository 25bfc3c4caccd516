#include "driver/block_plan.h"

#include "ir/structure.h"
#include "schedule/cpu/chain.h"
#include "schedule/cpu/schedules.h"
#include "schedule/fusion.h"

namespace kiln::driver {
namespace {

class Planner {
 public:
  Planner(schedule::cpu::Plan& schedules, bool fuse, KernelTable& kernels)
      : schedules_(schedules), fuse_(fuse), kernels_(kernels) {}

  BlockPlan plan(const ir::Block& block) {
    schedule::FusedBlock fused = schedule::fuse(block, fuse_);
    BlockPlan plan{.results = fused.results};
    const std::vector<schedule::Step> steps = assignLayouts(std::move(fused.steps), schedules_.layouts);
    for (const auto& step : formChains(schedules_, steps, fuse_)) {
      const auto* chain = std::get_if<schedule::cpu::Chain>(&step);
      if (chain == nullptr || !chain->joinsPrevious) takeLaunches(plan);
      if (chain != nullptr) {
        scheduleChain(schedules_, *chain);
      } else if (const auto& unfused = std::get<schedule::Unfused>(step); isStructural(*unfused.node->op)) {
        plan.items.emplace_back(planControl(unfused));
      } else {
        scheduleRoutine(schedules_, *unfused.node);
      }
    }
    takeLaunches(plan);
    return plan;
  }

 private:
  Control planControl(const schedule::Unfused& step) {
    const ir::Node& node = *step.node;
    Control control{&node, step.inputs};
    for (const ir::Block& block : node.blocks) control.blocks.push_back(plan(block));
    if (node.is(ir::kIf)) control.blocks.push_back(planCondition(step.inputs[0], node.origin));
    if (node.is(ir::kLoop) && node.attributes.get<int64_t>("conditional", 0) != 0) {
      control.blocks.push_back(planCondition(node.blocks[0].parameters[0], node.origin));
    }
    return control;
  }

  BlockPlan planCondition(const ir::Value& condition, const std::string& origin) {
    BlockPlan plan{.results = {ir::makeValue({DType::I64, {}})}};
    const ir::Scalar element = load(condition, sym::Exprs(condition->type.shape.size(), 0));
    scheduleGroup(schedules_, schedule::groupOf(plan.results[0], {{}, cast(DType::I64, element)}, origin));
    takeLaunches(plan);
    return plan;
  }

  void takeLaunches(BlockPlan& plan) {
    for (schedule::Launch& launch : std::exchange(schedules_.launches, {})) {
      Call call{.sizes = launch.kernel.sizes, .tasks = sym::extentOf(launch.kernel.task)};
      call.kernel = kernels_.add(std::exchange(launch.kernel, {}), launch.description);
      call.launch = std::move(launch);
      plan.items.emplace_back(std::move(call));
    }
  }

  schedule::cpu::Plan& schedules_;
  bool fuse_;
  KernelTable& kernels_;
};

}  // namespace

BlockPlan planBlock(const ir::Block& block, schedule::cpu::Plan& schedules, bool fuse, KernelTable& kernels) {
  return Planner(schedules, fuse, kernels).plan(block);
}

void forEachStorage(const std::variant<Call, Control>& item,
                    const std::function<void(const ir::Value&)>& visitor) {
  if (const auto* call = std::get_if<Call>(&item)) {
    for (const schedule::Argument& argument : call->launch.arguments) {
      if (argument.storage) visitor(argument.storage);
    }
    return;
  }
  const auto& control = std::get<Control>(item);
  for (const ir::Value& input : control.inputs) visitor(input);
  for (const ir::Value& output : control.node->outputs) visitor(output);
  for (const BlockPlan& block : control.blocks) {
    for (const auto& inner : block.items) forEachStorage(inner, visitor);
  }
}

}  // namespace kiln::driver
