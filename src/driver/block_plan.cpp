#include "driver/block_plan.h"

#include <ranges>
#include <unordered_set>

#include "ir/structure.h"
#include "loop/stores.h"
#include "ops/indexing/compact.h"
#include "schedule/backend.h"
#include "schedule/fusion.h"
#include "support/progress.h"

namespace kiln::driver {
namespace {

class Planner : schedule::Receiver {
 public:
  Planner(schedule::Plan& schedules, bool fuse, KernelTable& kernels)
      : schedules_(schedules), fuse_(fuse), kernels_(kernels) {}

  BlockPlan plan(const ir::Block& block, schedule::StatePlan* state = nullptr) && {
    schedule::FusedBlock fused = schedule::fuse(block, fuse_);
    if (state != nullptr) updateStateInPlace(fused, *state, schedules_.layouts);
    noteOrigins(block, fused.steps);
    return planSteps(assignLayouts(std::move(fused.steps), schedules_.layouts), fused.results);
  }

 private:
  Planner nested() const {
    Planner planner(schedules_, fuse_, kernels_);
    planner.isOutermost_ = false;
    return planner;
  }

  void noteOrigins(const ir::Block& block, const std::vector<schedule::Step>& steps) {
    std::unordered_set<ir::Value> stored;
    for (const schedule::Step& step : steps) {
      if (const auto* group = std::get_if<schedule::Group>(&step)) stored.insert(group->result);
    }
    for (const ir::Node& node : block.nodes) {
      // A compaction leaves the end of its result undefined.
      const bool isWhole =
          (node.op->routine != nullptr || node.op->expand != nullptr) && !node.is(ops::kCompact);
      for (const ir::Value& output : node.outputs) {
        if (isWhole || stored.contains(output)) origins_[output] = node.origin;
      }
    }
    toSchedule_ = origins_.size();
  }

  /// A tensor that several of the calls write is complete after the last of each size class.
  void noteResults(std::span<Call> calls) {
    std::set<std::pair<ir::Value, sym::Expr>> complete;
    for (Call& call : std::views::reverse(calls)) {
      for (size_t i = 0; i < call.writes.size(); ++i) {
        const ir::Value& tensor = call.launch.arguments[i].tensor;
        if (!call.writes[i] || !origins_.contains(tensor)) continue;
        if (complete.emplace(tensor, call.launch.condition).second)
          call.results.push_back({origins_.at(tensor), tensor->type, schedules_.layouts[tensor]});
        // An earlier call that always runs only starts it.
        complete.emplace(tensor, 1);
      }
    }
    for (const auto& entry : complete) origins_.erase(entry.first);
  }

  BlockPlan planSteps(const std::vector<schedule::Step>& steps, ir::Values results) {
    plan_.results = std::move(results);
    schedules_.backend.scheduleSteps(schedules_, steps, fuse_, *this);
    return std::move(plan_);
  }

  void takeStructural(const schedule::Unfused& step) override { plan_.items.emplace_back(planControl(step)); }

  Control planControl(const schedule::Unfused& step) {
    const ir::Node& node = *step.node;
    Control control{&node, step.inputs};
    if (auto growth = node.is(ir::kLoop) ? findGrowth(node) : std::nullopt)
      control.growth = std::make_shared<const LoopGrowth>(std::move(*growth));
    for (const ir::Block& block : node.blocks)
      control.blocks.push_back(nested().plan(control.growth ? control.growth->body : block));
    if (node.is(ir::kIf)) control.blocks.push_back(planCondition(step.inputs[0], node.origin));
    if (node.is(ir::kLoop) && node.attributes.get<int64_t>("conditional", 0) != 0) {
      control.blocks.push_back(planCondition(node.blocks[0].parameters[0], node.origin));
    }
    return control;
  }

  BlockPlan planCondition(const ir::Value& condition, const std::string& origin) {
    const ir::Value flag = ir::makeValue({DType::I64, {}});
    const ir::Scalar element = load(condition, sym::Exprs(condition->type.shape.size(), 0));
    return nested().planSteps({schedule::groupOf(flag, {{}, cast(DType::I64, element)}, origin)}, {flag});
  }

  void takeLaunches() override {
    std::vector<Call> calls;
    for (schedule::Launch& launch : std::exchange(schedules_.launches, {})) {
      const sym::Expr tasks = sym::substitute(sym::extentOf(launch.kernel.task), launch.parameters);
      Call call{.sizes = sym::substitute(launch.kernel.sizes, launch.parameters),
                .tasks = tasks * launch.kernel.shares,
                .grain = launch.kernel.shares};
      call.writes = storedBuffers(launch.kernel);
      call.variant = kernels_.add(std::exchange(launch.kernel, {}), launch.description, launch.scratchBytes);
      if (schedules_.machine.gpu) launch.scratchBytes = 0;
      call.launch = std::move(launch);
      calls.push_back(std::move(call));
    }
    noteResults(calls);
    for (Call& call : calls) plan_.items.emplace_back(std::move(call));
    isOutermost_ ? advanceStage(toSchedule_ - origins_.size(), toSchedule_) : checkpoint();
  }

  schedule::Plan& schedules_;
  bool fuse_;
  KernelTable& kernels_;
  BlockPlan plan_;
  /// Of the nodes' values that no launch has written yet.
  std::unordered_map<ir::Value, std::string> origins_;
  size_t toSchedule_ = 0;
  bool isOutermost_ = true;
};

}  // namespace

BlockPlan planBlock(const ir::Block& block, schedule::Plan& schedules, bool fuse, KernelTable& kernels,
                    schedule::StatePlan* state) {
  return Planner(schedules, fuse, kernels).plan(block, state);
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
