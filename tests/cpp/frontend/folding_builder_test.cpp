#include "frontend/onnx/folding_builder.h"

#include <gtest/gtest.h>

#include "eval/evaluate.h"
#include "ir/structure.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"

namespace kiln::frontend::onnx {
namespace {

/// (n - 3) op operand, as an i64, for the size n of the module's input.
ir::Value applyToSize(ir::Builder& builder, const ir::Op& op, const sym::Expr& size, int64_t operand) {
  const ir::Value result =
      builder.add(op, {ops::sizes(builder, {size - 3}, {}), ops::integerScalar(DType::I64, operand)});
  return ops::cast(builder, result, DType::I64);
}

TEST(FoldingBuilder, FoldedSizesEqualWhatTheOperatorsCompute) {
  const sym::Expr size = sym::size("n");
  const ir::Value input = ir::makeValue({DType::F32, {size}}, "x");
  for (const ir::Op* op : {&ops::kAdd, &ops::kMul, &ops::kDiv, &ops::kMin, &ops::kMax, &ops::kEqual,
                           &ops::kLess, &ops::kLessEqual}) {
    for (const int64_t operand : {0, 1, 2}) {
      FoldingBuilder folding;
      const auto formula = folding.knownElement(applyToSize(folding, *op, size, operand), 0);
      ASSERT_TRUE(formula) << op->name;

      ir::Builder plain;
      const ir::Value result = applyToSize(plain, *op, size, operand);
      const ir::Module module{plain.finish({input}, {result}), {"y"}};
      for (int64_t n = 0; n < 8; ++n) {
        const Tensor expected = eval::evaluate(module, {{"x", Tensor::allocate(DType::F32, {n})}})[0];
        EXPECT_EQ(sym::substitute(*formula, {{size, n}}).constant(), expected.toIntegers()[0])
            << op->name << " " << operand << " " << n;
      }
    }
  }
}

TEST(FoldingBuilder, LeavesWhatOverflowsToRunTime) {
  FoldingBuilder builder;
  EXPECT_FALSE(builder.knownElement(applyToSize(builder, ops::kMul, sym::size("n"), INT64_MAX), 0));
}

TEST(FoldingBuilder, ChecksThatASizeFitsAnI32) {
  FoldingBuilder builder;
  ops::cast(builder, ops::sizes(builder, {sym::size("n")}, {}), DType::I32);
  const ir::Block block = builder.finishUsed({}, {});
  ASSERT_EQ(block.nodes.size(), 1);
  EXPECT_TRUE(block.nodes[0].is(ir::kRequire));
}

TEST(FoldingBuilder, NeverMakesALargeConstant) {
  FoldingBuilder builder;
  EXPECT_TRUE(ops::broadcastTo(builder, ops::scalar(DType::F32, 1), {4})->constant);
  EXPECT_FALSE(ops::broadcastTo(builder, ops::scalar(DType::F32, 1), {1000, 1000})->constant);
}

}  // namespace
}  // namespace kiln::frontend::onnx
