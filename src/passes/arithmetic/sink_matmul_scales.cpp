#include <cmath>

#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// A factor further from 1 may be what keeps the products in range.
constexpr double kLargestScale = 64;

/// If the value is another times a moderate constant, replaces it by that other and returns the constant.
double takeScale(const Builder& builder, Value& value) {
  const Node* node = builder.producer(value);
  if (node == nullptr || !node->is(ops::kMul)) return 1;
  for (const size_t side : {0, 1}) {
    const double scale = ops::soleElement(node->inputs[side]).value_or(0);
    const Value& scaled = node->inputs[1 - side];
    if (std::abs(scale) <= kLargestScale && std::abs(scale) >= 1 / kLargestScale &&
        scaled->type == value->type) {
      value = scaled;
      return scale;
    }
  }
  return 1;
}

}  // namespace

Module sinkMatmulScales(const Module& module) {
  return rewrite(module, [](Builder& builder, Node& node) -> Values {
    if (!node.is(ops::kMatMul) || node.outputs[0]->type.dtype != DType::F32) return {};
    Value left = node.inputs[0];
    Value right = node.inputs[1];
    const double scale = takeScale(builder, left) * takeScale(builder, right);
    if (scale == 1) return {};
    return {ops::mul(builder, ops::matmul(builder, left, right), ops::scalar(DType::F32, scale))};
  });
}

}  // namespace kiln::passes
