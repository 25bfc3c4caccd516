#include "ir/structure.h"
#include "ops/layers/attention.h"
#include "schedule/cpu/attention/attention.h"
#include "schedule/cpu/chain.h"
#include "schedule/cpu/packed/products.h"
#include "schedule/cpu/schedules.h"
#include "schedule/estimate.h"
#include "schedule/routine.h"

namespace kiln::schedule {
namespace {

void scheduleRoutine(Plan& plan, const ir::Node& node) {
  const BoundRoutine routine = bindRoutine(node);
  for (const Group& group : routine.initial) cpu::scheduleGroup(plan, group);
  const sym::Expr runs = countOf(routine.axes);
  if (runs == 0) return;
  int64_t elements = 0;
  for (const ir::Value& input : node.inputs) elements += typical(input->type.elementCount());
  KernelWriter w(plan);
  if (!writeInLockstep(w, routine)) {
    for (const ir::Value& local : routine.locals) w.addLocal(local);
    cpu::forEachUnit(w, runs, 4 * elements / typical(runs), [&](const sym::Expr& unit) {
      emitStatements(w, Emitter(w).at(routine.axes, unit), routine.body, node.origin);
    });
  }
  w.launch(fmt::format("routine {}", node.op->name), {node.origin}, 0);
}

void scheduleWork(Plan& plan, const cpu::Work& work) {
  plan.forms.clear();
  for (const auto& [sizeClass, chains] : work) {
    const Assuming assuming(sizeClass.sizes);
    const size_t first = plan.launches.size();
    for (const cpu::Chain& chain : chains) scheduleChain(plan, chain);
    plan.restrictLaunches(first, sizeClass.condition());
  }
}

void scheduleSteps(Plan& plan, const std::vector<Step>& steps, bool fuse, Receiver& receiver) {
  const auto bundles = findBundles(plan, steps, fuse);
  for (const auto& step : cpu::formChains(plan, steps, fuse)) {
    receiver.takeLaunches();
    if (const auto* work = std::get_if<cpu::Work>(&step)) {
      const Group& first = work->front().chains.front().stages.front().group;
      if (!isPackedProduct(first)) scheduleWork(plan, *work);
      if (bundles.contains(first.result)) cpu::scheduleBundle(plan, bundles.at(first.result));
    } else if (const auto& unfused = std::get<Unfused>(step); isStructural(*unfused.node->op)) {
      receiver.takeStructural(unfused);
    } else if (unfused.node->is(ops::kAttention)) {
      cpu::scheduleAttention(plan, *unfused.node);
    } else {
      scheduleRoutine(plan, *unfused.node);
    }
  }
  receiver.takeLaunches();
}

}  // namespace

const Backend kCpuBackend{scheduleSteps, cpu::writeLoops};

}  // namespace kiln::schedule
