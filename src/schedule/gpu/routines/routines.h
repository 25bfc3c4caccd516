#pragma once

#include "ops/routine_kinds.h"
#include "schedule/gpu/space.h"
#include "schedule/routine.h"

// The schedules for routines. Each adds launches to the plan, on behalf of a node.

namespace kiln::schedule::gpu {

/// A thread for each point of the routine's axes.
void launchThreads(Plan& plan, const ir::Node& node, const BoundRoutine& routine,
                   std::string_view method = {});

/// A team for each row, or for each piece of a long one.
void launchScan(Plan& plan, const ir::Node& node, const ops::Scan& scan);

/// Stores the ranking's items in `positions`, and their keys in `keys` unless that is null.
void launchSort(Plan& plan, const ir::Node& node, const ops::Ranking& ranking, const ir::Value& positions,
                const ir::Value& keys = {});

/// A sort, and then a block for each row.
void launchSieve(Plan& plan, const ir::Node& node, const ops::Sieve& sieve);

/// False, with nothing added, unless the routine only updates places that it looks up.
bool launchScatter(Plan& plan, const ir::Node& node, const BoundRoutine& routine);

// What they share.

/// Ends a kernel. Its description is "routine", the operator and the method.
void launchFor(KernelWriter& writer, const ir::Node& node, std::string_view method);

/// The launches that `add` makes run only if `slack` >= 0. It is not called if the sizes rule that out.
void launchWhere(Plan& plan, const sym::Expr& slack, const std::function<void()>& add);

/// The most that a size can be.
int64_t mostOf(const sym::Expr& size);

/// The point of the axes at a row-major position, which is divided up once.
Emitter pointAt(KernelWriter& writer, const sym::Exprs& axes, const sym::Expr& position);

using LoopValues = std::vector<loop::Value>;

/// Scalars that stand for values which the schedule has computed, in this emitter and its later copies.
ops::Scalars standIns(Emitter& emitter, const LoopValues& values);
LoopValues emitAll(Emitter& emitter, const ops::Scalars& scalars);

/// An array in shared memory for each part of a tuple.
class SharedTuples {
 public:
  SharedTuples(KernelWriter& writer, const ops::Scalars& like, int64_t count);

  LoopValues load(const sym::Expr& slot) const;
  /// There may be fewer values than parts.
  void store(const sym::Expr& slot, const LoopValues& values) const;

 private:
  KernelWriter& w_;
  LoopValues arrays_;
};

}  // namespace kiln::schedule::gpu
