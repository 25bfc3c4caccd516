#include "ops/gradients/gradients.h"

#include <unordered_map>

#include "ops/elementwise/elementwise.h"
#include "ops/gradients/rules.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"

namespace kiln::ops {
namespace {

using namespace ir;
using namespace gradients;

const std::unordered_map<const Op*, Rule>& table() {
  static const auto kTable = [] {
    std::unordered_map<const Op*, Rule> all;
    for (const Rules& rules : {elementwiseRules(), indexingRules(), productRules(), reductionRules()}) {
      all.insert(rules.begin(), rules.end());
    }
    return all;
  }();
  return kTable;
}

/// Sums over the axes along which a value of `type` was broadcast.
Value reduceTo(Builder& builder, Value gradient, const Type& type) {
  const int64_t added = gradient->type.rank() - type.rank();
  Integers axes;
  for (int64_t axis = 0; axis < gradient->type.rank(); ++axis) {
    if (gradient->type.shape[axis] != 1 && (axis < added || type.shape[axis - added] == 1)) {
      axes.push_back(axis);
    }
  }
  if (!axes.empty()) gradient = reduce(builder, kReduceSum, gradient, axes, std::ssize(axes) != added);
  if (gradient->type.shape != type.shape) gradient = reshape(builder, gradient, type.shape);
  return cast(builder, gradient, type.dtype);
}

}  // namespace

bool hasGradient(const Op& op) { return table().contains(&op); }

Value gradientOf(Builder& builder, const Node& node, size_t position, const Value& gradient) {
  if (!hasGradient(*node.op)) throw ModelError("it has no gradient rule");
  const Value result = table().at(node.op)({builder, node, position, gradient});
  return result ? reduceTo(builder, result, node.inputs[position]->type) : nullptr;
}

Value filled(Builder& builder, const Type& type, double value) {
  const Value element = scalar(type.dtype, value);
  return type.rank() == 0 ? element : broadcastTo(builder, element, type.shape);
}

}  // namespace kiln::ops
