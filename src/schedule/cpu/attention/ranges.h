#pragma once

#include "schedule/attention/head.h"
#include "schedule/cpu/attention/plan.h"

namespace kiln::schedule::cpu {

/// The positions [first, first + count) of an axis.
struct AxisRange {
  sym::Expr axis;
  sym::Expr first;
  sym::Expr count;

  /// The last position stands in for those past the end.
  sym::Expr at(const sym::Expr& i) const { return first + sym::min(i, count - 1); }
};

/// The keys or the values from a key on, if each one's features lie side by side. `perStep` is left to set.
Prefetch sourceFrom(KernelWriter& writer, const Head& head, const ir::Scalar& element,
                    const sym::Expr& feature, const sym::Expr& firstKey);

/// The greater, for a `second` that is not NaN. It is one instruction.
loop::Value higher(loop::Builder& builder, loop::Value first, loop::Value second);

/// Writes to[o * pitch + i] = element at outer.at(o) and inner.at(i), loading along the outer axis. It writes
/// whole squares: `vectors` along the inner axis, and up to a vector's lanes past the outer one's end.
void copyTransposed(KernelWriter& writer, const Emitter& scope, const ir::Scalar& element,
                    const AxisRange& outer, const AxisRange& inner, const sym::Expr& vectors, loop::Value to,
                    int64_t pitch);

}  // namespace kiln::schedule::cpu
