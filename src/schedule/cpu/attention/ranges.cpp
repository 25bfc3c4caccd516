#include "schedule/cpu/attention/ranges.h"

#include "schedule/cpu/packing.h"

namespace kiln::schedule::cpu {

using loop::Value;

Prefetch sourceFrom(KernelWriter& w, const Head& head, const ir::Scalar& element, const sym::Expr& feature,
                    const sym::Expr& firstKey) {
  const auto pitch = sym::strideOf(head.offsetOf(element), head.key);
  if (!pitch || !head.runsAlong(element, feature)) return {};
  const auto [base, offset] = w.addressOf(loadOf(element)->tensor, loadOf(element)->indices);
  return {.pointer = w.offset(base, head.scope().at({{head.key, firstKey}, {feature, 0}}).resolve(offset)),
          .rowLength = sym::extentOf(feature).offset(),
          .rowPitch = *pitch};
}

Value higher(loop::Builder& builder, Value first, Value second) {
  return builder.select(builder.less(second, first), first, second);
}

void copyTransposed(KernelWriter& w, const Emitter& scope, const ir::Scalar& element, const AxisRange& outer,
                    const AxisRange& inner, const sym::Expr& vectors, Value to, int64_t pitch) {
  const int lanes = w.machine().lanes(DType::F32);
  w.repeat("vector", vectors, [&](const sym::Expr& v) {
    sym::Exprs lines;
    for (int i = 0; i < lanes; ++i)
      lines.push_back(w.let("line", inner.at(v * lanes + i), sym::extentOf(inner.axis)));
    w.repeat("square", sym::ceilDiv(outer.count, lanes), [&](const sym::Expr& square) {
      const Emitter across = scope.along({outer.axis}, outer.first + square * lanes, lanes,
                                         w.firstLanes(lanes, outer.count - square * lanes));
      std::vector<Value> loaded;
      for (const sym::Expr& line : lines)
        loaded.push_back(w.broadcast(across.at(inner.axis, line).emit(element), lanes));
      const std::vector<Value> turned = transposeVectors(w, std::move(loaded));
      for (int i = 0; i < lanes; ++i) w.store(to, (square * lanes + i) * pitch + v * lanes, turned[i]);
    });
  });
}

}  // namespace kiln::schedule::cpu
