#include "ops/elementwise/elementwise.h"

#include "../common/graphs.h"
#include "ops/elementwise/activation.h"

namespace kiln::test {
namespace {

constexpr double kInf = INFINITY;

class Elementwise : public GraphTest {
 protected:
  Reals map(const ir::Op& op, const Reals& a) {
    return run(add(op, {input(floats({std::ssize(a)}, a))})).toFloats();
  }

  ir::Integers zip(const ir::Op& op, DType dtype, const ir::Integers& a, const ir::Integers& b) {
    const Dims shape{std::ssize(a)};
    return run(add(op, {input(integers(shape, a, dtype)), input(integers(shape, b, dtype))})).toIntegers();
  }
};

auto near(const Reals& expected) {
  std::vector<testing::Matcher<double>> each;
  for (const double value : expected) each.push_back(testing::NanSensitiveDoubleNear(value, 2e-6));
  return testing::ElementsAreArray(each);
}

TEST_F(Elementwise, Broadcasts) {
  const ir::Value column = input(floats({2, 1}, {10, 20}));
  EXPECT_TRUE(gives(ops::sub(*this, column, input(counting({3}))), floats({2, 3}, {10, 9, 8, 20, 19, 18})));
  EXPECT_TRUE(gives(ops::mul(*this, column, input(counting({0}))), counting({2, 0})));
  EXPECT_TRUE(gives(ops::div(*this, input(floats({}, {1})), input(floats({}, {4}))), floats({}, {0.25})));
}

TEST_F(Elementwise, RefusesOperandsThatDoNotFit) {
  const ir::Value x = input(counting({2, 3}));
  EXPECT_MODEL_ERROR(ops::add(*this, x, input(counting({2}))),
                     "cannot broadcast [2, 3] with [2]: size 3 against 2");
  EXPECT_MODEL_ERROR(ops::add(*this, x, input(integers({}, {1}))), "cannot apply add to f32 and i64");
  EXPECT_MODEL_ERROR(add(ops::kAdd, {x}), "needs 2 inputs, not 1");
  EXPECT_MODEL_ERROR(add(ops::kSigmoid, {input(integers({}, {1}))}), "needs floats");
}

TEST_F(Elementwise, ChecksAnUnprovenSizeAtRunTime) {
  setOrigin("sum");
  const ir::Value sum = ops::add(*this, dynamicInput(counting({2})), input(counting({3})));
  EXPECT_EQ(sum->type.toString(), "f32[3]");
  EXPECT_EQ(runError(sum), "node \"sum\" cannot broadcast [n] with [3]: size 2 against 3");
}

TEST_F(Elementwise, IntegersAreNeverUndefined) {
  using List = ir::Integers;
  EXPECT_EQ(zip(ops::kDiv, DType::I64, {7, -7, 7, INT64_MIN}, {2, 2, 0, -1}), (List{3, -3, 0, INT64_MIN}));
  EXPECT_EQ(zip(ops::kRem, DType::I64, {7, -7, 7, INT64_MIN}, {2, 2, 0, -1}), (List{1, -1, 0, 0}));
  EXPECT_EQ(zip(ops::kFloorMod, DType::I32, {7, -7, 7, 7, -6}, {3, 3, -3, 0, 3}), (List{1, 2, -2, 0, 0}));
  EXPECT_EQ(zip(ops::kAdd, DType::I8, {127}, {1}), (List{-128}));
  EXPECT_EQ(zip(ops::kAdd, DType::I64, {INT64_MAX - 2}, {1}), (List{INT64_MAX - 1}));
  EXPECT_EQ(zip(ops::kShiftLeft, DType::U8, {3, 1, 1}, {7, 8, 200}), (List{128, 0, 0}));
  EXPECT_EQ(zip(ops::kShiftRight, DType::I8, {-8, -8, 8}, {1, 100, -1}), (List{-4, -1, 0}));
  EXPECT_EQ(zip(ops::kLess, DType::U64, {1, -1}, {-1, 1}), (List{1, 0}));
  EXPECT_EQ(zip(ops::kDiv, DType::U64, {-1}, {2}), (List{INT64_MAX}));
}

TEST_F(Elementwise, IntegerPowersAreExact) {
  EXPECT_EQ(zip(ops::kIntegerPow, DType::I64, {3, 0, -2, 2, -1, 1, 2}, {39, 0, 3, -1, -3, -4, 64}),
            (ir::Integers{4052555153018976267, 1, -8, 0, -1, 1, 0}));
}

TEST_F(Elementwise, CastsSaturateWrapAndRound) {
  const ir::Value x = input(floats({5}, {NAN, 300, -300, -1.9, 2049}));
  EXPECT_TRUE(gives(ops::cast(*this, x, DType::I8), integers({5}, {0, 127, -128, -1, 127}, DType::I8)));
  EXPECT_EQ(run(ops::cast(*this, x, DType::F16)).toFloats().back(), 2048);
  const ir::Value wide = input(integers({2}, {257, -1}));
  EXPECT_TRUE(gives(ops::cast(*this, wide, DType::U8), integers({2}, {1, 255}, DType::U8)));
  EXPECT_TRUE(
      gives(ops::cast(*this, ops::bitcast(*this, wide, DType::U64), DType::F32), floats({2}, {257, 0x1p64})));
  EXPECT_TRUE(
      gives(ops::bitcast(*this, input(floats({}, {1})), DType::I32), integers({}, {0x3f800000}, DType::I32)));
}

TEST_F(Elementwise, NanPropagatesAndComparesFalse) {
  const ir::Value a = input(floats({3}, {NAN, 1, 2}));
  const ir::Value b = input(floats({3}, {1, NAN, 1}));
  EXPECT_TRUE(gives(ops::minimum(*this, a, b), floats({3}, {NAN, NAN, 1})));
  EXPECT_TRUE(gives(ops::maximum(*this, a, b), floats({3}, {NAN, NAN, 2})));
  EXPECT_TRUE(gives(ops::select(*this, ops::greaterEqual(*this, a, b), a, b), floats({3}, {1, NAN, 2})));
  EXPECT_THAT(map(ops::kRelu, {NAN, -1, 2}), near({NAN, 0, 2}));
  EXPECT_THAT(map(ops::kSign, {NAN, -3, 0, 5}), near({NAN, -1, 0, 1}));
  EXPECT_THAT(map(ops::kIsNan, {NAN, kInf}), near({1, 0}));
  EXPECT_THAT(map(ops::kIsInf, {NAN, -kInf, 1}), near({0, 1, 0}));
  EXPECT_THAT(map(ops::kRound, {0.5, 1.5, -2.5}), near({0, 2, -2}));
}

TEST_F(Elementwise, ActivationsHoldUpForLargeInputs) {
  const Reals x{-1000, -1, 1, 1000};
  EXPECT_THAT(map(ops::kSigmoid, x), near({0, 0.2689414, 0.7310586, 1}));
  EXPECT_THAT(map(ops::kSoftplus, x), near({0, 0.3132617, 1.3132617, 1000}));
  EXPECT_THAT(map(ops::kSoftsign, x), near({-0.999001, -0.5, 0.5, 0.999001}));
  EXPECT_THAT(map(ops::kMish, x), near({0, -0.3034015, 0.8650984, 1000}));
  EXPECT_THAT(map(ops::kHardSwish, x), near({0, -0.3333333, 0.6666667, 1000}));
  EXPECT_THAT(map(ops::kGelu, x), near({0, -0.1586553, 0.8413447, 1000}));
  EXPECT_THAT(map(ops::kGeluTanh, x), near({0, -0.158808, 0.841192, 1000}));
  const ir::Value value = input(floats({4}, x));
  EXPECT_TRUE(gives(ops::elu(*this, value, 2, 2), floats({4}, {-2, -0.7869387, 1, 1000})));
  EXPECT_TRUE(gives(ops::hardSigmoid(*this, value, 0.2, 0.5), floats({4}, {0, 0.3, 0.7, 1})));
  EXPECT_TRUE(gives(add(ops::kPRelu, {value, input(floats({}, {0.5}))}), floats({4}, {-500, -0.5, 1, 1000})));
}

}  // namespace
}  // namespace kiln::test
