#include "eval/contraction.h"

#include "../common/graphs.h"
#include "eval/batch.h"
#include "ops/algebra/matmul.h"
#include "ops/table.h"
#include "ops/windows/conv.h"

namespace kiln::test {
namespace {

class Contraction : public GraphTest {
 protected:
  ir::Value random(const Dims& shape, DType dtype = DType::F32) {
    return ir::makeConstant(noise(shape, ++seed_, dtype));
  }

  /// The plain loops must be chosen, and must give exactly what interpreting every product gives.
  void expectBothPathsAgree(const ir::Value& result) {
    const ir::Compute compute = ir::computeOf(*producer(result));
    const eval::Environment environment;
    const ir::Scalar fast = eval::precomputeContractions(compute, environment);
    ASSERT_NE(fast.get(), compute.body.get());
    const eval::Grid grid{compute.axes, *result->type.staticShape()};
    eval::Batch batch(environment, grid, 0, grid.size());
    EXPECT_EQ(batch.evaluate(fast).reals, batch.evaluate(compute.body).reals);
  }

 private:
  unsigned seed_ = 0;
};

TEST_F(Contraction, MatrixProducts) {
  expectBothPathsAgree(ops::matmul(*this, random({13, 40}), random({40, 21})));
  expectBothPathsAgree(ops::matmul(*this, random({2, 1, 19, 30}), random({2, 3, 30, 5})));
  expectBothPathsAgree(ops::matmul(*this, random({19, 5000}), random({5000, 3})));
  expectBothPathsAgree(ops::matmul(*this, random({9, 70}, DType::F16), random({70, 9}, DType::F16)));
}

TEST_F(Contraction, Convolutions) {
  const ops::Window window{.strides = {2, 1}, .dilations = {1, 2}, .padsBefore = {1, 2}, .padsAfter = {0, 1}};
  expectBothPathsAgree(ops::conv(*this, random({2, 3, 9, 8}), random({5, 3, 3, 2}), random({5}), window));
  const ops::Window unstrided{.dilations = {1, 2}, .padsBefore = {1, 2}};
  expectBothPathsAgree(add(ops::operatorNamed("transposed_sums"),
                           {random({2, 3, 9, 8}), random({3, 5, 3, 2})}, unstrided.toAttributes()));
}

}  // namespace
}  // namespace kiln::test
