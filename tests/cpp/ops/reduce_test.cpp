#include "ops/reductions/reduce.h"

#include "../common/graphs.h"
#include "ops/algebra/matmul.h"
#include "ops/layers/normalize.h"

namespace kiln::test {
namespace {

using Reduce = GraphTest;
using MatMul = GraphTest;
using Normalize = GraphTest;

TEST_F(Reduce, CombinesOverAxes) {
  const ir::Value x = dynamicInput(counting({2, 3}, 1));
  EXPECT_TRUE(gives(ops::reduce(*this, ops::kReduceSum, x, {0}, true), floats({1, 3}, {5, 7, 9})));
  EXPECT_TRUE(gives(ops::reduce(*this, ops::kReduceProd, x, {-1}, false), floats({2}, {6, 120})));
  EXPECT_TRUE(gives(ops::reduce(*this, ops::kReduceMean, x, {1, 0}, false), floats({}, {3.5})));
  EXPECT_TRUE(gives(ops::reduce(*this, ops::kReduceMin, x, {}, false), counting({2, 3}, 1)));
  const ir::Value flags = input(integers({2, 2}, {1, 0, 1, 1}, DType::Bool));
  EXPECT_TRUE(
      gives(ops::reduce(*this, ops::kReduceAll, flags, {1}, false), integers({2}, {0, 1}, DType::Bool)));
  EXPECT_TRUE(
      gives(ops::reduce(*this, ops::kReduceAny, flags, {1}, false), integers({2}, {1, 1}, DType::Bool)));
  EXPECT_MODEL_ERROR(ops::reduce(*this, ops::kReduceAny, x, {0}, false), "needs bools");
}

TEST_F(Reduce, NoElementsGiveTheIdentity) {
  for (const ir::Value& x : {input(counting({0})), dynamicInput(counting({0}))}) {
    EXPECT_TRUE(gives(ops::reduce(*this, ops::kReduceSum, x, {0}, false), floats({}, {0})));
    EXPECT_TRUE(gives(ops::reduce(*this, ops::kReduceMax, x, {0}, false), floats({}, {-INFINITY})));
    EXPECT_TRUE(gives(ops::reduce(*this, ops::kReduceMean, x, {0}, false), floats({}, {NAN})));
  }
  EXPECT_MODEL_ERROR(ops::argReduce(*this, ops::kArgMax, input(counting({0})), 0, false),
                     "no element to choose");
}

TEST_F(Reduce, AMeanOfNarrowNumbersDoesNotOverflow) {
  for (const DType dtype : {DType::F16, DType::I8}) {
    const ir::Value x = input(floats({3000}, Reals(3000, 100), dtype));
    EXPECT_TRUE(gives(ops::reduce(*this, ops::kReduceMean, x, {0}, false), floats({}, {100}, dtype)));
  }
}

TEST_F(Reduce, PositionsOfExtremesFollowNumPy) {
  const ir::Value x = input(floats({2, 4}, {1, 5, 5, 1, 9, NAN, 0, NAN}));
  EXPECT_TRUE(gives(ops::argReduce(*this, ops::kArgMax, x, 1, false), integers({2}, {1, 1})));
  EXPECT_TRUE(gives(ops::argReduce(*this, ops::kArgMin, x, 1, true, true), integers({2, 1}, {3, 3})));
  EXPECT_TRUE(gives(ops::argReduce(*this, ops::kArgMin, x, 0, false), integers({4}, {0, 1, 1, 1})));
}

TEST_F(MatMul, FollowsNumPy) {
  const ir::Value matrix = dynamicInput(counting({2, 3}));
  const ir::Value vector = input(counting({3}, 1));
  EXPECT_TRUE(gives(ops::matmul(*this, matrix, input(counting({3, 2}))), floats({2, 2}, {10, 13, 28, 40})));
  EXPECT_TRUE(gives(ops::matmul(*this, matrix, vector), floats({2}, {8, 26})));
  EXPECT_TRUE(gives(ops::matmul(*this, vector, vector), floats({}, {14})));
  EXPECT_TRUE(gives(ops::matmul(*this, vector, input(counting({2, 3, 1}))), floats({2, 1}, {8, 26})));
  EXPECT_TRUE(gives(ops::matmul(*this, input(counting({2, 1, 1, 2})), input(counting({2, 2, 1}))),
                    floats({2, 2, 1, 1}, {1, 3, 3, 13})));
  EXPECT_TRUE(
      gives(ops::matmul(*this, input(counting({1, 0})), input(counting({0, 2}))), floats({1, 2}, {0, 0})));
  EXPECT_MODEL_ERROR(ops::matmul(*this, vector, input(counting({2, 2}))), "3 columns against 2 rows");
}

TEST_F(Normalize, SoftmaxIsStable) {
  const ir::Value x = dynamicInput(floats({2, 2}, {1000, 1001, -INFINITY, -1000}));
  EXPECT_TRUE(gives(ops::softmax(*this, x, {-1}), floats({2, 2}, {0.2689414, 0.7310586, 0, 1})));
  EXPECT_TRUE(gives(ops::logSoftmax(*this, x, {-1}), floats({2, 2}, {-1.3132617, -0.3132617, -INFINITY, 0})));
}

TEST_F(Normalize, LayerNormSurvivesALargeMean) {
  const ir::Value x = dynamicInput(floats({2, 2}, {1e6, 1e6 + 2, 5, 3}));
  const ir::Value pair = input(floats({2}, {2, 4}));
  EXPECT_TRUE(gives(ops::layerNorm(*this, x, pair, pair, {1}, 3), floats({2, 2}, {1, 6, 3, 2})));
  EXPECT_TRUE(gives(ops::layerNorm(*this, x, nullptr, pair, {1}, 0), floats({2, 2}, {1, 5, 3, 3})));
  const ir::Value half = input(floats({2}, {300, -300}, DType::F16));
  EXPECT_TRUE(gives(ops::rmsNorm(*this, half, pair, {0}, 0), floats({2}, {2, -4}, DType::F16)));
}

TEST_F(Normalize, WorksPerChannel) {
  const ir::Value x = dynamicInput(floats({1, 2, 2}, {1, 3, 3, 1}));
  const ir::Value scale = input(floats({2}, {2, 4}));
  const ir::Value bias = input(floats({2}, {10, 20}));
  EXPECT_TRUE(gives(ops::batchNorm(*this, x, scale, bias, scale, input(floats({2}, {3, 0})), 1),
                    floats({1, 2, 2}, {9, 11, 16, 8})));
  EXPECT_TRUE(gives(ops::instanceNorm(*this, x, scale, bias, 0), floats({1, 2, 2}, {8, 12, 24, 16})));
  const ir::Value flat = dynamicInput(floats({1, 2}, {1, 5}));
  EXPECT_TRUE(gives(ops::groupNorm(*this, flat, scale, bias, 1, 0), floats({1, 2}, {8, 24})));
  EXPECT_MODEL_ERROR(ops::groupNorm(*this, input(counting({1, 2})), scale, bias, 3, 0),
                     "2 channels into 3 groups");
  EXPECT_MODEL_ERROR(ops::instanceNorm(*this, input(counting({1, 3, 2})), scale, bias, 0),
                     "size 3 against 2");
}

}  // namespace
}  // namespace kiln::test
