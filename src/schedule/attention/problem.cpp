#include "schedule/attention/problem.h"

#include <fmt/format.h>

#include "ops/elementwise/elementwise.h"

namespace kiln::schedule {

AttentionProblem::AttentionProblem(const ir::Node& node)
    : op(ops::Attention::of(node)),
      results(node.outputs),
      heads(op.keys->type.shape.begin(), op.keys->type.shape.end() - 2),
      group(op.groupSize().offset()),
      rows(op.queryCount() * group),
      keyFeatures(op.keys->type.shape.back().offset()),
      valueFeatures(op.values->type.shape.back().offset()),
      scale(op.scale.value_or(1 / std::sqrt(static_cast<double>(keyFeatures)))) {}

std::string AttentionProblem::describeSizes() const {
  return fmt::format("{}attention [{}, {}, {}] x {}", op.after == 0 ? "causal " : "", rows, op.keyCount(),
                     keyFeatures, sym::product(heads));
}

bool isAttentionWithin(const ir::Node& node, int64_t mostFeatures) {
  const auto op = ops::Attention::of(node);
  const auto fits = [&](const ir::Value& x) {
    const int64_t features = x->type.shape.back().constant().value_or(0);
    return ops::workingType(x->type.dtype) == DType::F32 && features > 0 && features <= mostFeatures;
  };
  const auto isNear = [&](std::optional<int64_t> distance) {
    return !op.offset || distance <= kFarthestPlace / 2;
  };
  return isNear(op.before) && isNear(op.after) && fits(op.queries) && fits(op.keys) && fits(op.values) &&
         op.groupSize().isConstant() && node.outputs[0]->type.elementCount() != 0 && op.keyCount() != 0;
}

}  // namespace kiln::schedule
