#include "schedule/cpu/emitter.h"
#include "schedule/cpu/schedules.h"
#include "schedule/estimate.h"

namespace kiln::schedule::cpu {
namespace {

using Kind = ir::Statement::Kind;

/// Each statement evaluates its scalars on a copy of `scope`, since a store may change what they load.
void emitStatements(KernelWriter& w, const Emitter& scope, const ir::Statements& statements,
                    const std::string& origin) {
  for (const ir::Statement& statement : statements) {
    const auto valueAt = [&](Emitter point) { return point.emit(statement.value); };
    const auto runBody = [&](const Emitter& inner) { emitStatements(w, inner, statement.body, origin); };
    switch (statement.kind) {
      case Kind::Store: Emitter(scope).store(statement.target, statement.indices, valueAt(scope)); break;
      case Kind::If:
        w.branch(
            valueAt(scope), [&] { runBody(scope); },
            [&] { emitStatements(w, scope, statement.otherwise, origin); });
        break;
      case Kind::Bind: runBody(Emitter(scope).bound(statement.indices[0], valueAt(scope), origin)); break;
      case Kind::For:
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

}  // namespace

void scheduleRoutine(Plan& plan, const ir::Node& node) {
  ir::Routine routine = routineOf(node);
  std::unordered_map<ir::Value, ir::Value> outputs;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    outputs[routine.outputs[i]] = node.outputs[i];
    if (routine.initial[i].body)
      scheduleGroup(plan, groupOf(node.outputs[i], routine.initial[i], node.origin));
  }
  redirect(routine.body, outputs);

  const sym::Expr runs = sym::product(sym::extentsOf(routine.axes));
  if (runs == 0) return;
  int64_t elements = 0;
  for (const ir::Value& input : node.inputs) elements += typical(input->type.elementCount());
  KernelWriter w(plan);
  for (const ir::Value& local : routine.locals) w.addLocal(local);
  forEachUnit(w, runs, 4 * elements / typical(runs), [&](const sym::Expr& unit) {
    emitStatements(w, Emitter(w).at(routine.axes, unit), routine.body, node.origin);
  });
  w.launch(fmt::format("routine {}", node.op->name), {node.origin}, 0);
}

}  // namespace kiln::schedule::cpu
