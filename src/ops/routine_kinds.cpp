#include "ops/routine_kinds.h"

namespace kiln::ops {

Totals plainTotals(DType dtype, const ir::Scalar& identity,
                   ir::Scalar (*combine)(const ir::Scalar&, const ir::Scalar&)) {
  return {.identity = {identity},
          .of = [=](const Scalars& element) { return Scalars{ir::cast(identity.dtype(), element[0])}; },
          .join = [=](const Scalars& a, const Scalars& b) { return Scalars{combine(a[0], b[0])}; },
          .result = [=](const Scalars& total) { return ir::cast(dtype, total[0]); }};
}

std::optional<RoutineKind> kindOf(const ir::Node& node) {
  ir::Call call{node.inputs, node.attributes};
  for (const auto ask : {kindOfCompaction, kindOfScan, kindOfSort, kindOfSuppression}) {
    if (auto kind = ask(*node.op, call)) return kind;
  }
  return std::nullopt;
}

}  // namespace kiln::ops
