#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/layers/normalize.h"
#include "ops/movement/pad.h"
#include "ops/windows/conv.h"
#include "pass_test.h"
#include "passes/arithmetic/arithmetic_passes.h"

namespace kiln::test {
namespace {

using ExplicitPadding = PassTest;

class ScaleAxis : public PassTest {
 protected:
  ir::Value random(const Dims& shape) { return ir::makeConstant(noise(shape, ++seed_)); }
  std::string fold(const ir::Values& results) {
    return operatorsAfter(passes::backwardFoldScaleAxis, results);
  }

 private:
  unsigned seed_ = 0;
};

TEST_F(ScaleAxis, AbsorbsBatchNorm) {
  const ir::Value y = ops::conv(*this, input(counting({1, 1, 3})), constant({2, 1, 1}, {1, 10}), nullptr, {});
  const ir::Value normalized = ops::batchNorm(*this, y, constant({2}, {4, 9}), constant({2}, {5, 6}),
                                              constant({2}, {1, 1}), constant({2}, {3, 8}), 1);
  const Pass expand = [](const ir::Module& module) {
    return passes::foldConstants(passes::simplifyInference(module));
  };
  const ir::Module expanded = apply(expand, {normalized});
  EXPECT_EQ(bodyOf(expanded), R"(
  %0: f32[1, 2, 3] = conv(%a, f32[2, 1, 1]{1, 10}) groups=1
  %1: f32[1, 2, 3] = mul(%0, f32[2, 1]{2, 3})
  %2: f32[1, 2, 3] = add(%1, f32[2, 1]{3, 3})
  return "out" = %2
)");
  EXPECT_EQ(bodyOf(passes::backwardFoldScaleAxis(expanded)), R"(
  %0: f32[1, 2, 3] = conv(%a, f32[2, 1, 1]{2, 30}, f32[2]{3, 3}) groups=1
  return "out" = %0
)");
}

TEST_F(ScaleAxis, AbsorbsAWholeChain) {
  const auto chain = [&](ir::Value y, const Dims& shape) {
    y = ops::sub(*this, ops::mul(*this, random(shape), y), random(shape));
    return ops::add(*this, ops::div(*this, y, constant({}, {3})), random(shape));
  };
  const ir::Value x = dynamicInput(noise({2, 4, 4, 4}));
  EXPECT_EQ(fold({chain(ops::conv(*this, x, random({4, 2, 3, 3}), random({4}), {}, 2), {4, 1, 1})}), "conv");
  EXPECT_EQ(fold({chain(ops::convTranspose(*this, x, random({4, 4, 2, 2}), nullptr, {}), {1, 4, 1, 1})}),
            "conv_transpose");
  EXPECT_EQ(fold({chain(ops::matmul(*this, x, random({4, 4})), {4})}), "matmul add");
}

TEST_F(ScaleAxis, LeavesWhatIsNotAffinePerChannel) {
  const ir::Value x = input(noise({1, 4, 4}));
  const ir::Value y = ops::conv(*this, x, random({4, 4, 1}), nullptr, {});
  EXPECT_EQ(fold({ops::mul(*this, y, random({4}))}), "conv mul");
  EXPECT_EQ(fold({ops::mul(*this, y, random({1, 1, 4, 1}))}), "conv mul");
  EXPECT_EQ(fold({ops::mul(*this, y, constant({}, {INFINITY}))}), "conv mul");
  EXPECT_EQ(fold({ops::sub(*this, random({4, 1}), y)}), "conv sub");
  EXPECT_EQ(fold({ops::mul(*this, y, random({4, 1})), y}), "conv mul");
  EXPECT_EQ(fold({ops::mul(*this, ops::matmul(*this, x, x), random({4}))}), "matmul mul");
}

TEST_F(ScaleAxis, DoesNotDuplicateALargeSharedWeight) {
  const ir::Value weights = random({200, 200});
  const ir::Value first = ops::mul(*this, ops::matmul(*this, input(noise({200})), weights), random({200}));
  EXPECT_EQ(fold({ops::matmul(*this, first, weights)}), "matmul mul matmul");
}

TEST_F(ExplicitPadding, MovesZerosIntoTheConvolution) {
  const ir::Value padded =
      ops::pad(*this, input(counting({1, 1, 3})), {0, 0, 2}, {0, 0, 1}, constant({}, {0}));
  const ir::Value y = ops::conv(*this, padded, constant({1, 1, 2}, {1, 2}), nullptr, {.padsBefore = {1}});
  EXPECT_EQ(bodyOf(apply(passes::foldExplicitPadding, {y})), R"(
  %0: f32[1, 1, 6] = conv(%a, f32[1, 1, 2]{1, 2}) dilations=(1) groups=1 pads_after=[1] pads_before=[3] strides=(1)
  return "out" = %0
)");
}

TEST_F(ExplicitPadding, LeavesOtherValuesAxesAndCrops) {
  const ir::Value x = input(counting({1, 1, 3}, 1));
  const auto fold = [&](const sym::Exprs& before, double value) {
    const ir::Value padded = ops::pad(*this, x, before, {0, 0, 0}, constant({}, {value}));
    return operatorsAfter(passes::foldExplicitPadding,
                          {ops::conv(*this, padded, constant({1, 1, 1}, {2}), nullptr, {.padsBefore = {1}})});
  };
  EXPECT_EQ(fold({0, 0, 1}, 5), "pad conv");
  EXPECT_EQ(fold({1, 0, 0}, 0), "pad conv");
  EXPECT_EQ(fold({0, 0, -1}, 0), "pad conv");
}

}  // namespace
}  // namespace kiln::test
