#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "pass_test.h"
#include "passes/arithmetic/arithmetic_passes.h"

namespace kiln::test {
namespace {

class MatmulScales : public PassTest {
 protected:
  ir::Value scaled(const Dims& shape, double scale) {
    return ops::mul(*this, input(counting(shape)), ops::scalar(DType::F32, scale));
  }
};

TEST_F(MatmulScales, MoveToTheResult) {
  const ir::Value queries = scaled({2, 3}, 0.5);
  const ir::Value scores = ops::matmul(*this, queries, scaled({3, 2}, 0.25));
  EXPECT_EQ(bodyOf(apply(passes::sinkMatmulScales, {scores})), R"(
  %0: f32[2, 2] = matmul(%a, %b)
  %1: f32[2, 2] = mul(%0, f32[]{0.125})
  return "out" = %1
)");
}

TEST_F(MatmulScales, StayIfTheyMayKeepProductsInRange) {
  const ir::Value scores = ops::matmul(*this, scaled({2, 3}, 1e-20), input(counting({3, 2})));
  EXPECT_EQ(operatorsAfter(passes::sinkMatmulScales, {scores}), "mul matmul");
}

}  // namespace
}  // namespace kiln::test
