#include "schedule/routine.h"

#include "schedule/estimate.h"

namespace kiln::schedule {
namespace {

/// Runs the routine on the node's own outputs instead of its stand-ins.
void redirect(ir::Statements& statements, const std::unordered_map<ir::Value, ir::Value>& outputs) {
  for (ir::Statement& statement : statements) {
    if (outputs.contains(statement.target)) statement.target = outputs.at(statement.target);
    if (statement.value) {
      statement.value = transform(statement.value, [&](const ir::Scalar& node) {
        return outputs.contains(node->tensor) ? load(outputs.at(node->tensor), node->indices) : node;
      });
    }
    redirect(statement.body, outputs);
    redirect(statement.otherwise, outputs);
  }
}

/// How many neighbouring runs take their steps together. Each step then covers whole cache lines, in order.
constexpr int64_t kLockstepRuns = 1024;
constexpr int64_t kFewestLockstepRuns = 4;

/// Collects the stores, and says whether every run makes the same ones, whatever its data.
bool collectStores(const ir::Statements& statements, std::vector<const ir::Statement*>& stores) {
  return std::ranges::all_of(statements, [&](const ir::Statement& statement) {
    if (statement.kind == ir::Statement::Kind::For) {
      return !statement.value && !sym::involvesIndex(sym::extentOf(statement.indices[0])) &&
             collectStores(statement.body, stores);
    }
    if (statement.kind != ir::Statement::Kind::Store) return false;
    stores.push_back(&statement);
    bool reduces = false;
    visit(statement.value,
          [&](const ir::Scalar& node) { reduces |= node->kind == ir::ScalarNode::Kind::Reduce; });
    return !reduces;
  });
}

/// Makes an array of each variable, with one element for each value of `slot`.
void widenVariables(ir::Statements& statements, const std::unordered_map<ir::Value, ir::Value>& arrays,
                    const sym::Expr& slot) {
  for (ir::Statement& statement : statements) {
    if (arrays.contains(statement.target)) {
      statement.target = arrays.at(statement.target);
      statement.indices = {slot};
    }
    if (statement.value) {
      statement.value = transform(statement.value, [&](const ir::Scalar& node) {
        return arrays.contains(node->tensor) ? load(arrays.at(node->tensor), {slot}) : node;
      });
    }
    widenVariables(statement.body, arrays, slot);
  }
}

using ForEachRun = std::function<void(const Emitter&, const std::function<void(const Emitter&)>&)>;

/// The loops of the statements go outside the loop over the runs.
void emitInLockstep(KernelWriter& w, const Emitter& scope, std::span<const ir::Statement> statements,
                    const ForEachRun& forEachRun) {
  while (!statements.empty()) {
    const auto loop = std::ranges::find(statements, ir::Statement::Kind::For, &ir::Statement::kind);
    if (loop != statements.begin()) {
      forEachRun(scope, [&](const Emitter& runs) {
        for (const ir::Statement& store : std::span(statements.begin(), loop))
          Emitter(runs).store(store.target, store.indices, Emitter(runs).emit(store.value));
      });
    }
    if (loop == statements.end()) return;
    w.repeat("step", sym::extentOf(loop->indices[0]), [&](const sym::Expr& step) {
      emitInLockstep(w, scope.at(loop->indices[0], step), loop->body, forEachRun);
    });
    statements = {loop + 1, statements.end()};
  }
}

}  // namespace

bool writeInLockstep(KernelWriter& writer, const BoundRoutine& routine) {
  KernelWriter& w = writer;
  std::vector<const ir::Statement*> stores;
  const auto isVariable = [](const ir::Value& local) { return local->type.shape.empty(); };
  if (routine.axes.empty() || !std::ranges::all_of(routine.locals, isVariable) ||
      !collectStores(routine.body, stores)) {
    return false;
  }
  Probes probes;
  Probes stored;
  int lanes = w.machine().lanes(DType::F32);
  for (const ir::Statement* store : stores) {
    std::ranges::copy(probe(store->value, w.layouts()), std::back_inserter(probes));
    lanes = std::min(lanes, lanesFor(store->value, store->value.dtype(), w.machine()));
    if (std::ranges::count(routine.locals, store->target) == 0)
      probes.push_back(stored.emplace_back(Probe{w.layouts()[store->target].offsetOf(store->indices)}));
  }
  const MergedAxis vector = mergeAxes(routine.axes, probes).back();
  const auto isContiguous = [&](const Probe& probe) {
    return sym::strideOf(probe.index, vector.innermost()) == sym::Expr(1);
  };
  if (typical(vector.extent) < kFewestLockstepRuns || stored.empty() ||
      !std::ranges::all_of(stored, isContiguous))
    return false;
  lanes = fitLanes(lanes, vector.extent);

  const sym::Expr slot = sym::index("slot", kLockstepRuns);
  std::unordered_map<ir::Value, ir::Value> arrays;
  for (const ir::Value& local : routine.locals)
    w.addLocal(arrays[local] = ir::makeValue({local->type.dtype, {kLockstepRuns}}));
  ir::Statements body = routine.body;
  widenVariables(body, arrays, slot);

  const sym::Exprs outer(routine.axes.begin(), routine.axes.end() - std::ssize(vector.axes));
  const sym::Expr pieces = sym::ceilDiv(vector.extent, kLockstepRuns);
  const sym::Expr task = w.startTasks(countOf(outer) * pieces);
  const sym::Expr first = sym::mod(task, pieces) * kLockstepRuns;
  const VectorRange range{sym::min(vector.extent - first, kLockstepRuns), lanes};
  emitInLockstep(w, Emitter(w).at(outer, sym::floorDiv(task, pieces)), body,
                 [&](const Emitter& scope, const std::function<void(const Emitter&)>& emit) {
                   forEachVector(w, range, 1, [&](const sym::Expr& start, loop::Value mask) {
                     const Emitter runs = scope.alongMerged(vector, first + start, lanes, mask);
                     emit(runs.at(slot, start + runs.lane()));
                   });
                 });
  return true;
}

BoundRoutine bindRoutine(const ir::Node& node) {
  ir::Routine routine = routineOf(node);
  BoundRoutine bound{.locals = routine.locals, .axes = routine.axes, .body = std::move(routine.body)};
  std::unordered_map<ir::Value, ir::Value> outputs;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    outputs[routine.outputs[i]] = node.outputs[i];
    if (routine.initial[i].body)
      bound.initial.push_back(groupOf(node.outputs[i], routine.initial[i], node.origin));
  }
  redirect(bound.body, outputs);
  return bound;
}

// Each statement evaluates its scalars on a copy of `scope`, since a store may change what they load.
void emitStatements(KernelWriter& writer, const Emitter& scope, const ir::Statements& statements,
                    const std::string& origin) {
  KernelWriter& w = writer;
  for (const ir::Statement& statement : statements) {
    const auto valueAt = [&](Emitter point) { return point.emit(statement.value); };
    const auto runBody = [&](const Emitter& inner) { emitStatements(w, inner, statement.body, origin); };
    switch (statement.kind) {
      case ir::Statement::Kind::Store:
        Emitter(scope).store(statement.target, statement.indices, valueAt(scope));
        break;
      case ir::Statement::Kind::If:
        w.branch(
            valueAt(scope), [&] { runBody(scope); },
            [&] { emitStatements(w, scope, statement.otherwise, origin); });
        break;
      case ir::Statement::Kind::Bind: {
        const Emitter inner = Emitter(scope).bound(statement.indices[0], valueAt(scope), origin);
        w.branch(w.allNonNegative(scope.resolve(scope.boundConditions(statement.indices[0]))),
                 [&] { runBody(inner); });
        break;
      }
      case ir::Statement::Kind::For:
        w.repeatUntilBreak("step", scope.resolve(sym::extentOf(statement.indices[0])),
                           [&](const sym::Expr& step) {
                             const Emitter inner = scope.at(statement.indices[0], step);
                             if (statement.value) w.breakIf(w.apply(ir::Arithmetic::Not, {valueAt(inner)}));
                             runBody(inner);
                           });
        break;
    }
  }
}

}  // namespace kiln::schedule
