#include "schedule/routine.h"

#include "schedule/gpu/schedules.h"
#include "schedule/gpu/space.h"

namespace kiln::schedule::gpu {
namespace {

constexpr int64_t kRoutineThreads = 64;

}  // namespace

void scheduleRoutine(Plan& plan, const ir::Node& node) {
  const BoundRoutine routine = bindRoutine(node);
  for (const Group& group : routine.initial) scheduleGroup(plan, group);
  const sym::Expr runs = countOf(routine.axes);
  if (runs == 0) return;
  KernelWriter w(plan);
  const sym::Expr task = w.startTasks(sym::ceilDiv(runs, kRoutineThreads));
  const Clamped run = clamp(w, task * kRoutineThreads + w.startThreads(kRoutineThreads), runs);
  for (const ir::Value& local : routine.locals) {
    if (local->type.shape.empty()) {
      w.addLocal(local);
      continue;
    }
    const ir::Value all = ir::makeValue({local->type.dtype, {runs, local->type.elementCount()}});
    const auto [pointer, offset] = w.addressOf(all, sym::Exprs{run.position, 0});
    w.addLocal(local, w.offset(pointer, offset));
  }
  w.awaitEarlier();
  w.branch(run.valid,
           [&] { emitStatements(w, Emitter(w).at(routine.axes, run.position), routine.body, node.origin); });
  w.launch(fmt::format("routine {}", node.op->name), {node.origin}, 0);
}

}  // namespace kiln::schedule::gpu
