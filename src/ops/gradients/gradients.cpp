#include "ops/gradients/gradients.h"

#include <unordered_map>

#include "ops/common/broadcast.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/backward.h"
#include "ops/gradients/mark.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"
#include "ops/table.h"

namespace kiln::ops {
namespace {

using namespace ir;

Value stepAsNode(Builder& builder, const ScalarNode& step, Values operands) {
  switch (step.kind) {
    case ScalarNode::Kind::Constant:
      return isFloat(step.dtype) ? scalar(step.dtype, step.real) : integerScalar(step.dtype, step.integer);
    case ScalarNode::Kind::Load: return step.tensor;
    case ScalarNode::Kind::Cast: return cast(builder, operands[0], step.dtype);
    case ScalarNode::Kind::Apply: return builder.add(operatorNamed(nameOf(step.op)), std::move(operands));
    // The bits of a float would hide from the derivative what depends on it.
    default: throw ModelError("it has no gradient rule");
  }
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

Compute defineWithGradient(Call& call) {
  const auto [axes, operands] = broadcastOperands(call);
  return {axes, operands[0]};
}

Value ofWithGradient(const Backward& b) {
  if (b.position == 0) return nullptr;
  if (b.node.attributes.contains("refusal")) throw ModelError(b.attribute<std::string>("refusal"));
  return b.gradient;
}

}  // namespace

const Op kWithGradient{
    .name = "with_gradient",
    .doc = "x, but its gradient goes to `like` instead. With a `refusal`, that is an error with this text.",
    .operands = {"x", "like"},
    .attributes = {{"refusal", Takes::Text, kOptional}},
    .traits = Trait::Elementwise | Trait::FitsHalves,
    .compute = defineWithGradient,
    .derivative = ofWithGradient};

extern const Family kGradientMarks{"Elementwise", {&kWithGradient}};

bool hasGradient(const Op& op) { return op.derivative != nullptr || op.has(Trait::Picks); }

Values spellOutFormula(Builder& builder, const Node& node) {
  if (!node.is(Trait::Elementwise) || node.op->compute == nullptr)
    throw ModelError("it has no gradient rule");
  const Scalar formula = computeOf(node).body;
  std::unordered_map<const ScalarNode*, Value> values;
  visit(formula, [&](const Scalar& step) {
    Values operands;
    for (const Scalar& operand : step->operands) operands.push_back(values.at(operand.get()));
    values[step.get()] = stepAsNode(builder, *step, std::move(operands));
  });
  const Value& result = values.at(formula.get());
  const Shape& shape = node.outputs[0]->type.shape;
  return {result->type.shape == shape ? result : broadcastTo(builder, result, shape)};
}

Value gradientOf(Builder& builder, const Node& node, size_t position, const Value& gradient) {
  const Derivative derivative = node.op->derivative != nullptr ? node.op->derivative : ofPicking;
  const Value result = derivative({builder, node, position, gradient});
  return result ? reduceTo(builder, result, node.inputs[position]->type) : nullptr;
}

Value filled(Builder& builder, const Type& type, double value) {
  const Value element = scalar(type.dtype, value);
  return type.rank() == 0 ? element : broadcastTo(builder, element, type.shape);
}

}  // namespace kiln::ops
