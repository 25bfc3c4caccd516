#include "eval/evaluate.h"
#include "ops/common/constants.h"
#include "ops/common/operands.h"
#include "ops/quantization/quantize.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/folding.h"
#include "passes/common/rewriter.h"
#include "passes/gradients/gradient_passes.h"
#include "passes/integer/quantization.h"
#include "passes/integer/steps.h"

namespace kiln::passes {

using namespace ir;

namespace integer {

std::optional<double> ordinaryScale(const Value& scale) {
  const auto value = scale->type.rank() == 0 ? ops::soleElement(scale) : std::nullopt;
  return value > 1e-15 && value < 1e15 ? value : std::nullopt;
}

std::optional<double> Dequantized::ordinaryScale() const {
  return isPerTensor() ? integer::ordinaryScale(scale) : std::nullopt;
}

Value Dequantized::apply(Builder& builder, const Value& bytes) const {
  return builder.add(ops::kDequantize, {bytes, scale, zero});
}

std::optional<Dequantized> asDequantized(const Builder& builder, const Value& value) {
  const Node* node = builder.producer(value);
  if (node == nullptr || !node->is(ops::kDequantize)) return std::nullopt;
  const Type& data = node->inputs[0]->type;
  if (!ops::isByte(data.dtype) || data.shape != value->type.shape) return std::nullopt;
  return Dequantized{{node->inputs[0], folded(builder, node->inputs[2])}, folded(builder, node->inputs[1])};
}

bool areAlike(const Dequantized& a, const Dequantized& b) {
  return a.ordinaryScale() && a.ordinaryScale() == b.ordinaryScale() && a.zero->type == b.zero->type &&
         a.zero->constant && ops::soleElement(a.zero) == ops::soleElement(b.zero);
}

Value folded(const Builder& builder, const Value& value) {
  const Node* node = builder.producer(value);
  if (node == nullptr || node->outputs.size() != 1) return value;
  const Values constants = foldedOutputs(*node);
  return constants.empty() ? value : constants.front();
}

}  // namespace integer

namespace {

/// Products take unsigned activations. With every reader taking those, only one form is ever stored.
Value dequantizeUnsigned(Builder& builder, const Node& node) {
  const Value& data = node.inputs[0];
  const Node* source = builder.producer(data);
  const bool isFixed = data->constant || (source != nullptr && eval::isConstant(*source));
  if (data->type.dtype != DType::I8 || isFixed) return nullptr;
  const Value bytes = ops::shiftedTo(builder, data, DType::U8);
  return builder.add(ops::kDequantize,
                     {bytes, node.inputs[1], ops::shiftedTo(builder, node.inputs[2], DType::U8)});
}

Value toInteger(Builder& builder, const Node& node) {
  if (node.is(ops::kDequantize)) return dequantizeUnsigned(builder, node);
  if (node.is(ops::kQuantize)) return integer::requantize(builder, node);
  if (node.inputs.empty() || !integer::asDequantized(builder, node.inputs[0])) return nullptr;
  const Value product = integer::multiplyIntegers(builder, node);
  return product ? product : integer::moveIntegers(builder, node);
}

}  // namespace

Module fakeQuantizationToInteger(const Module& module) {
  bool changed = false;
  // Marks would hide the pattern, and no gradient passes through integers.
  Module result = rewrite(dropGradientMarks(module), [&](Builder& builder, const Node& node) {
    const Value replacement = toInteger(builder, node);
    changed = changed || replacement;
    return replacement ? Values{replacement} : Values();
  });
  return changed ? eliminateCommonSubexpressions(result) : result;
}

}  // namespace kiln::passes
