#include <numeric>

#include "../common/graphs.h"
#include "ops/windows/conv.h"
#include "ops/windows/pool.h"

namespace kiln::test {
namespace {

using Conv = GraphTest;
using Pool = GraphTest;

double dot(const Tensor& a, const Tensor& b) {
  const Reals left = a.toFloats();
  return std::inner_product(left.begin(), left.end(), b.toFloats().begin(), 0.0);
}

TEST_F(Conv, MatchesWorkedExamples) {
  const ir::Value image = dynamicInput(counting({1, 1, 3, 3}, 1));
  const ir::Value diagonal = input(floats({1, 1, 2, 2}, {1, 0, 0, 10}));
  const ir::Value bias = input(floats({1}, {100}));
  EXPECT_TRUE(gives(ops::conv(*this, image, diagonal, bias, {}), floats({1, 1, 2, 2}, {151, 162, 184, 195})));
  EXPECT_TRUE(
      gives(ops::conv(*this, image, diagonal, nullptr, {.dilations = {2, 2}}), floats({1, 1, 1, 1}, {91})));
  const ops::Window padded{.strides = {2, 2}, .padsBefore = {1, 0}, .padsAfter = {0, 1}};
  EXPECT_TRUE(
      gives(ops::conv(*this, image, diagonal, nullptr, padded), floats({1, 1, 2, 2}, {20, 0, 84, 6})));
  EXPECT_TRUE(
      gives(ops::conv(*this, input(counting({1, 4, 1}, 1)), input(counting({4, 2, 1})), nullptr, {}, 2),
            floats({1, 4, 1}, {2, 8, 32, 46})));
}

TEST_F(Conv, TransposeSpreadsEachInput) {
  const ir::Value x = dynamicInput(floats({1, 1, 2}, {1, 10}));
  const ir::Value weights = input(counting({1, 1, 3}, 1));
  EXPECT_TRUE(gives(ops::convTranspose(*this, x, weights, nullptr, {.strides = {2}}),
                    floats({1, 1, 5}, {1, 2, 13, 20, 30})));
  const ops::Window cropped{.strides = {2}, .padsBefore = {2}, .padsAfter = {-1}};
  EXPECT_TRUE(gives(ops::convTranspose(*this, x, weights, input(floats({1}, {1})), cropped),
                    floats({1, 1, 4}, {14, 21, 31, 1})));
}

TEST_F(Conv, TransposeIsTheAdjointForAnyGeometry) {
  std::mt19937 random(1);
  const auto upTo = [&](int64_t highest) { return static_cast<int64_t>(random() % (highest + 1)); };
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t groups = 1 + upTo(2);
    Dims filter{groups * (1 + upTo(2)), 1 + upTo(2)};
    Dims output{2, filter[0]};
    ops::Window window;
    for (int64_t axis = upTo(2); axis >= 0; --axis) {
      filter.push_back(1 + upTo(2));
      output.push_back(4 + upTo(1));
      window.strides.push_back(1 + upTo(2));
      window.dilations.push_back(1 + upTo(1));
      window.padsBefore.emplace_back(upTo(2));
      window.padsAfter.emplace_back(upTo(2) - 1);
    }
    Graph graph;
    const Tensor y = noise(output, 1);
    const ir::Value weights = graph.input(noise(filter, 2));
    const Tensor back =
        graph.run(ops::convTranspose(graph, graph.dynamicInput(y), weights, nullptr, window, groups));
    const Tensor x = noise(back.shape(), 3);
    const Tensor forward =
        graph.run(ops::conv(graph, graph.dynamicInput(x), weights, nullptr, window, groups));
    ASSERT_EQ(forward.shape(), output);
    ASSERT_EQ(dot(forward, y), dot(x, back)) << "trial " << trial;
  }
}

TEST_F(Conv, RefusesBadGeometry) {
  const ir::Value x = input(counting({1, 2, 3}));
  const ir::Value weights = input(counting({3, 2, 2}));
  EXPECT_MODEL_ERROR(ops::conv(*this, x, input(counting({1, 3, 1})), nullptr, {}),
                     "2 input channels against 3");
  EXPECT_MODEL_ERROR(ops::conv(*this, x, input(counting({1, 2})), nullptr, {}), "needs weights of rank 3");
  EXPECT_MODEL_ERROR(ops::conv(*this, x, weights, input(counting({2})), {}), "bias of size 2 for 3");
  EXPECT_MODEL_ERROR(ops::conv(*this, x, weights, nullptr, {}, 2), "3 channels into 2 groups");
  EXPECT_MODEL_ERROR(ops::conv(*this, x, weights, nullptr, {.strides = {0}}), "positive strides");
  EXPECT_MODEL_ERROR(ops::conv(*this, x, weights, nullptr, {.strides = {1, 1}}),
                     "2 strides for the 1 spatial");
  EXPECT_MODEL_ERROR(ops::conv(*this, x, weights, nullptr, {.dilations = {3}}), "window of size 4");
}

TEST_F(Pool, PaddingNeverWinsTheMaximum) {
  const ir::Value x = dynamicInput(floats({1, 2, 3}, {-3, -2, -2, NAN, 4, 5}));
  const ops::Pooling pooling{{2}, {.padsBefore = {1}}};
  const ir::Value maxima = ops::maxPool(*this, x, pooling);
  EXPECT_TRUE(gives(maxima, floats({1, 2, 3}, {-3, -2, -2, NAN, NAN, 5})));
  EXPECT_TRUE(gives(ops::maxPoolIndices(*this, x, maxima, pooling), integers({1, 2, 3}, {0, 1, 1, 3, 3, 5})));
}

TEST_F(Pool, CeilModeStartsNoWindowInTheFinalPadding) {
  for (const ir::Value& x : {input(counting({1, 1, 5}, 1)), dynamicInput(counting({1, 1, 5}, 1))}) {
    EXPECT_TRUE(gives(ops::sumPool(*this, x, {{2}, {.strides = {2}}, true}), floats({1, 1, 3}, {3, 7, 5})));
    const ops::Window padded{.strides = {2}, .padsBefore = {1}, .padsAfter = {1}};
    EXPECT_TRUE(gives(ops::sumPool(*this, x, {{2}, padded, true}), floats({1, 1, 3}, {1, 5, 9})));
  }
}

TEST_F(Pool, AnAverageCountsTheTapsThatItIsToldTo) {
  for (const ir::Value& x : {input(counting({1, 1, 6}, 1)), dynamicInput(counting({1, 1, 6}, 1))}) {
    const ops::Pooling overhanging{{3}, {.strides = {2}, .padsBefore = {1}, .padsAfter = {1}}, true};
    EXPECT_TRUE(gives(ops::avgPool(*this, x, overhanging, false), floats({1, 1, 4}, {1.5, 3, 5, 6})));
    EXPECT_TRUE(gives(ops::avgPool(*this, x, overhanging, true), floats({1, 1, 4}, {1, 3, 5, 3})));
    const ops::Pooling dilated{{3}, {.strides = {2}, .dilations = {2}, .padsBefore = {1}, .padsAfter = {3}}};
    EXPECT_TRUE(gives(ops::avgPool(*this, x, dilated, false), floats({1, 1, 3}, {3, 4, 5})));
  }
}

}  // namespace
}  // namespace kiln::test
