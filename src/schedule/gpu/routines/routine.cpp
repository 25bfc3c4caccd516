#include <algorithm>

#include "schedule/gpu/routines/routines.h"
#include "schedule/gpu/schedules.h"
#include "sym/bounds.h"

namespace kiln::schedule::gpu {

void scheduleRoutine(Plan& plan, const ir::Node& node) {
  const BoundRoutine routine = bindRoutine(node);
  for (const Group& group : routine.initial) scheduleGroup(plan, group);
  const auto kind = ops::kindOf(node);
  if (!kind) {
    if (!launchScatter(plan, node, routine)) launchThreads(plan, node, routine);
  } else if (const auto* scan = std::get_if<ops::Scan>(&*kind)) {
    launchScan(plan, node, *scan);
  } else if (const auto* ranking = std::get_if<ops::Ranking>(&*kind)) {
    launchSort(plan, node, *ranking, node.outputs[0]);
  } else {
    launchSieve(plan, node, std::get<ops::Sieve>(*kind));
  }
}

void launchThreads(Plan& plan, const ir::Node& node, const BoundRoutine& routine, std::string_view method) {
  const sym::Expr runs = countOf(routine.axes);
  if (runs == 0) return;
  KernelWriter w(plan);
  const sym::Expr task = w.startTasks(sym::ceilDiv(runs, kSmallBlockThreads));
  const Clamped run = clamp(w, task * kSmallBlockThreads + w.startThreads(kSmallBlockThreads), runs);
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
           [&] { emitStatements(w, pointAt(w, routine.axes, run.position), routine.body, node.origin); });
  launchFor(w, node, method);
}

void launchFor(KernelWriter& writer, const ir::Node& node, std::string_view method) {
  writer.launch(fmt::format("routine {}{}{}", node.op->name, method.empty() ? "" : ": ", method),
                {node.origin}, 0);
}

void launchWhere(Plan& plan, const sym::Expr& slack, const std::function<void()>& add) {
  if (sym::provesLess(slack, 0)) return;
  const size_t first = plan.launches.size();
  add();
  for (Launch& launch : std::span(plan.launches).subspan(first)) {
    if (!launch.atLoad) launch.condition = sym::min(launch.condition, slack + 1);
  }
}

int64_t mostOf(const sym::Expr& size) {
  return std::clamp<int64_t>(sym::rangeOf(size).highest, 0, sym::kMaxSize);
}

Emitter pointAt(KernelWriter& writer, const sym::Exprs& axes, const sym::Expr& position) {
  const sym::Exprs digits = sym::unflatten(position, sym::extentsOf(axes));
  sym::Substitution values;
  for (size_t i = 0; i < axes.size(); ++i)
    values[axes[i]] = writer.let("digit", digits[i], sym::extentOf(axes[i]));
  return Emitter(writer).at(values);
}

ops::Scalars standIns(Emitter& emitter, const LoopValues& values) {
  ops::Scalars scalars;
  for (const loop::Value& value : values)
    emitter.assume(scalars.emplace_back(ir::load(ir::makeValue({value.type.dtype, {}}), {})), value);
  return scalars;
}

LoopValues emitAll(Emitter& emitter, const ops::Scalars& scalars) {
  LoopValues values;
  for (const ir::Scalar& scalar : scalars) values.push_back(emitter.emit(scalar));
  return values;
}

SharedTuples::SharedTuples(KernelWriter& writer, const ops::Scalars& like, int64_t count) : w_(writer) {
  for (const ir::Scalar& part : like) arrays_.push_back(w_.reserveScratch(part.dtype(), count));
}

LoopValues SharedTuples::load(const sym::Expr& slot) const {
  LoopValues values;
  for (const loop::Value& array : arrays_) values.push_back(w_.load(array, slot));
  return values;
}

void SharedTuples::store(const sym::Expr& slot, const LoopValues& values) const {
  for (size_t i = 0; i < values.size(); ++i) w_.store(arrays_[i], slot, values[i]);
}

}  // namespace kiln::schedule::gpu
