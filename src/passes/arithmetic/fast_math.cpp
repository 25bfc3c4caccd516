#include <numbers>

#include "ops/common/constants.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/layers/normalize.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;

Value number(double value) { return ops::scalar(DType::F32, value); }

/// x * (1 + step) / 2
Value gate(Builder& builder, const Value& x, const Value& step) {
  const Value half = ops::mul(builder, x, number(0.5));
  return ops::mul(builder, half, ops::add(builder, step, number(1)));
}

Value gelu(Builder& builder, const Value& x) {
  return gate(builder, x,
              builder.add(ops::kFastErf, {ops::mul(builder, x, number(std::numbers::sqrt2 / 2))}));
}

Value geluTanh(Builder& builder, const Value& x) {
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Value bend = ops::mul(builder, ops::mul(builder, x, x), number(kSlope * 0.044715));
  const Value argument = ops::mul(builder, x, ops::add(builder, bend, number(kSlope)));
  return gate(builder, x, builder.add(ops::kFastTanh, {argument}));
}

Value sigmoid(Builder& builder, const Value& x) {
  const Value power = builder.add(ops::kFastExp, {builder.add(ops::kNeg, {x})});
  return ops::div(builder, number(1), ops::add(builder, power, number(1)));
}

Values inFloat32(Builder& builder, const Node& node, Value (*formula)(Builder&, const Value&)) {
  const Value& x = node.inputs[0];
  return {ops::cast(builder, formula(builder, ops::cast(builder, x, DType::F32)), x->type.dtype)};
}

void useFastForm(Node& node) {
  if (node.is(ops::kExp)) node.op = &ops::kFastExp;
  if (node.is(ops::kTanh)) node.op = &ops::kFastTanh;
  if (node.is(ops::kErf)) node.op = &ops::kFastErf;
}

Values softmax(Builder& builder, const Node& node) {
  Builder expansion(&builder);
  Values results = expand(expansion, node);
  for (Node& step : expansion.finish({}, {}).nodes) {
    useFastForm(step);
    builder.append(std::move(step));
  }
  return results;
}

Values approximate(Builder& builder, Node& node) {
  if (ops::workingType(node.outputs.at(0)->type.dtype) != DType::F32) return {};
  if (node.is(ops::kSoftmax)) return softmax(builder, node);
  if (node.is(ops::kSigmoid)) return inFloat32(builder, node, sigmoid);
  if (node.is(ops::kGelu)) return inFloat32(builder, node, gelu);
  if (node.is(ops::kGeluTanh)) return inFloat32(builder, node, geluTanh);
  useFastForm(node);
  return {};
}

}  // namespace

Module fastMath(const Module& module) { return rewrite(module, approximate); }

}  // namespace kiln::passes
