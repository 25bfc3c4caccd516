#include "ops/movement/movement.h"

#include "../common/graphs.h"
#include "ops/common/constants.h"
#include "ops/indexing/gather.h"
#include "ops/movement/concat.h"
#include "ops/movement/pad.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using Movement = GraphTest;

TEST_F(Movement, ReshapeKeepsRowMajorOrder) {
  const std::vector<Dims> shapes{{24}, {2, 3, 4}, {1, 6, 1, 4, 1}, {4, 6}, {3, 2, 2, 2}, {2, 12}};
  for (const Dims& from : shapes) {
    for (const Dims& to : shapes) {
      for (const bool dynamic : {false, true}) {
        Graph graph;
        const ir::Value x = dynamic ? graph.dynamicInput(counting(from)) : graph.input(counting(from));
        const ir::Value target = dynamic ? graph.dynamicInput(counting(to)) : graph.input(counting(to));
        EXPECT_TRUE(matches(graph.run(ops::reshape(graph, x, target->type.shape)), counting(to)));
      }
    }
  }
}

TEST_F(Movement, ReshapeHandlesScalarsAndEmptyTensors) {
  EXPECT_TRUE(gives(ops::reshape(*this, input(counting({1, 1}, 5)), {}), counting({}, 5)));
  EXPECT_TRUE(gives(ops::unsqueeze(*this, input(counting({}, 5)), {-1, 0}), counting({1, 1}, 5)));
  EXPECT_TRUE(gives(ops::squeeze(*this, dynamicInput(counting({2, 1})), {-1}), counting({2})));
  EXPECT_TRUE(gives(ops::reshape(*this, input(counting({0, 3})), {5, 0}), counting({5, 0})));
  EXPECT_TRUE(gives(ops::reshape(*this, dynamicInput(counting({0, 3})), {5, 0}), counting({5, 0})));
}

TEST_F(Movement, RefusesWhatCannotBeRead) {
  const ir::Value x = input(counting({2, 3}));
  EXPECT_MODEL_ERROR(ops::reshape(*this, x, {4, 2}),
                     "cannot reshape f32[2, 3] to [4, 2]: 6 elements against 8");
  EXPECT_MODEL_ERROR(ops::reshape(*this, x, {-2, -3}), "negative size -2");
  EXPECT_MODEL_ERROR(ops::squeeze(*this, x, {0}), "cannot squeeze axis 0: its size is 2");
  EXPECT_MODEL_ERROR(ops::transpose(*this, x, {0, 0}), "names axis 0 twice");
  EXPECT_MODEL_ERROR(ops::transpose(*this, x, {0}), "cannot transpose");
  EXPECT_MODEL_ERROR(ops::sliceAxis(*this, x, 1, 1, 3), "slices element 3 of axis 1, whose size is 3");
  EXPECT_MODEL_ERROR(ops::sliceAxis(*this, x, 2, 0, 1), "has no axis 2");
  EXPECT_MODEL_ERROR(ops::broadcastTo(*this, x, {1, 3}), "cannot broadcast [2, 3] to [1, 3]");
  EXPECT_MODEL_ERROR(ops::concat(*this, {x, input(counting({3, 3}))}, 1), "size 2 against 3");
  EXPECT_MODEL_ERROR(ops::padFromInput(*this, ops::kPadEdge, x, {-2, 0}, {1, 0}), "cannot pad axis 0 from 0");
  EXPECT_MODEL_ERROR(ops::gather(*this, x, x, 0), "needs integer indices");
  EXPECT_THAT(runError(ops::sliceAxis(*this, dynamicInput(counting({2})), 0, 0, 3)),
              HasSubstr("slices element 2"));
}

TEST_F(Movement, TransposesSlicesAndBroadcasts) {
  for (const ir::Value& x : {input(counting({2, 3})), dynamicInput(counting({2, 3}))}) {
    const ir::Value transposed = ops::transpose(*this, x, {1, 0});
    EXPECT_TRUE(gives(ops::reshape(*this, transposed, {2, 3}), floats({2, 3}, {0, 3, 1, 4, 2, 5})));
    EXPECT_TRUE(gives(ops::slice(*this, x, {1, 0}, {-1, 2}, {2, 2}), floats({2, 2}, {3, 5, 0, 2})));
    EXPECT_TRUE(gives(ops::sliceAxis(*this, x, 0, 99, 0), counting({0, 3})));
    const ir::Value last = ops::sliceAxis(*this, x, 1, x->type.shape[1] - 1, 1);
    EXPECT_TRUE(gives(ops::broadcastTo(*this, last, {1, 2, 2}), floats({1, 2, 2}, {2, 2, 5, 5})));
  }
}

TEST_F(Movement, PadsAsNumPyDoes) {
  for (const ir::Value& x : {input(counting({3}, 1)), dynamicInput(counting({3}, 1))}) {
    const auto padded = [&](const ir::Op& mode, int64_t before, int64_t after) {
      return run(ops::padFromInput(*this, mode, x, {before}, {after})).toFloats();
    };
    EXPECT_EQ(padded(ops::kPadReflect, 4, 1), (Reals{1, 2, 3, 2, 1, 2, 3, 2}));
    EXPECT_EQ(padded(ops::kPadReflect, -2, 2), (Reals{3, 3, 3}));
    EXPECT_EQ(padded(ops::kPadEdge, 2, -1), (Reals{1, 1, 1, 2}));
    EXPECT_EQ(padded(ops::kPadWrap, 4, 1), (Reals{3, 1, 2, 3, 1, 2, 3, 1}));
    EXPECT_TRUE(gives(ops::pad(*this, x, {-1}, {2}, ops::scalar(DType::F32, 9)), floats({4}, {2, 3, 9, 9})));
  }
  EXPECT_TRUE(
      gives(ops::pad(*this, input(counting({0})), {1}, {1}, input(floats({1}, {7}))), floats({2}, {7, 7})));
}

TEST_F(Movement, ConcatenatesAnyNumberOfInputs) {
  const ir::Values parts{dynamicInput(floats({2, 1}, {0, 3})), dynamicInput(counting({2, 0})),
                         input(counting({2, 0})), input(floats({2, 2}, {1, 2, 4, 5}))};
  EXPECT_TRUE(gives(ops::concat(*this, parts, -1), counting({2, 3})));
  ir::Values many;
  for (int i = 0; i < 3000; ++i) many.push_back(ir::makeConstant(counting({1}, i)));
  EXPECT_TRUE(gives(ops::concat(*this, many, 0), counting({3000})));
}

TEST_F(Movement, TurnsSizesIntoTensors) {
  const sym::Expr n = dynamicInput(counting({3}))->type.shape[0];
  EXPECT_TRUE(gives(ops::iota(*this, n), integers({3}, {0, 1, 2})));
  EXPECT_TRUE(gives(ops::sizes(*this, {n, 7, n * n, -1}, {2, 2}), integers({2, 2}, {3, 7, 9, -1})));
  EXPECT_TRUE(gives(ops::sizes(*this, {}, {0}), integers({0}, {})));
}

TEST_F(Movement, Gathers) {
  const ir::Value x = dynamicInput(counting({2, 3}));
  const ir::Value pairs = input(integers({2, 2}, {1, -1, 0, 1}, DType::I32));
  EXPECT_TRUE(gives(ops::gather(*this, x, pairs, 1), floats({2, 2, 2}, {1, 2, 0, 1, 4, 5, 3, 4})));
  EXPECT_TRUE(gives(ops::gather(*this, x, input(integers({}, {-2})), 0), counting({3})));
  EXPECT_TRUE(gives(ops::gatherElements(*this, x, pairs, 1), floats({2, 2}, {1, 2, 3, 4})));
  EXPECT_TRUE(gives(ops::gatherNd(*this, x, pairs, 0), floats({2}, {5, 1})));
  EXPECT_TRUE(gives(ops::gatherNd(*this, x, input(integers({2, 1}, {2, 0})), 1), floats({2}, {2, 3})));
}

TEST_F(Movement, AnIndexOutOfRangeNamesTheNode) {
  setOrigin("lookup");
  EXPECT_EQ(runError(ops::gather(*this, input(counting({1})), input(integers({1}, {1})), 0)),
            "node \"lookup\" has an index out of range: 1 for size 1");
}

}  // namespace
}  // namespace kiln::test
