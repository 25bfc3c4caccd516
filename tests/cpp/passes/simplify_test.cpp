#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "pass_test.h"

namespace kiln::test {
namespace {

class Simplify : public PassTest {
 protected:
  std::string simplify(const ir::Value& result) {
    return operatorsAfter(passes::simplifyExpressions, {result});
  }
};

TEST_F(Simplify, MergesChainsOfMovement) {
  const ir::Value x = input(counting({2, 3, 8}));
  const ir::Value sliced = ops::sliceAxis(*this, ops::sliceAxis(*this, x, 2, 7, 4, -2), 2, 1, 2, 2);
  const ir::Value turned = ops::transpose(*this, ops::transpose(*this, sliced, {1, 2, 0}), {1, 0, 2});
  const ir::Value flat = ops::reshape(*this, ops::reshape(*this, turned, {6, 2}), {12});
  const ir::Value spread = ops::broadcastTo(*this, ops::broadcastTo(*this, flat, {2, 12}), {3, 2, 12});
  EXPECT_EQ(bodyOf(apply(passes::simplifyExpressions, {spread})), R"(
  %0: f32[2, 3, 2] = slice(%a) sizes=[2, 3, 2] starts=[0, 0, 5] steps=[1, 1, -4]
  %1: f32[2, 3, 2] = transpose(%0) permutation=(2, 1, 0)
  %2: f32[12] = reshape(%1) shape=[12]
  %3: f32[3, 2, 12] = broadcast_to(%2) shape=[3, 2, 12]
  return "out" = %3
)");
}

TEST_F(Simplify, DropsWhatChangesNothing) {
  const ir::Value x = dynamicInput(counting({2, 2}));
  const ir::Value one = constant({1}, {1});
  EXPECT_EQ(simplify(ops::transpose(*this, ops::transpose(*this, x, {1, 0}), {1, 0})), "");
  EXPECT_EQ(simplify(ops::squeeze(*this, ops::unsqueeze(*this, x, {0}), {0})), "");
  EXPECT_EQ(simplify(ops::concat(*this, {ops::div(*this, ops::mul(*this, one, x), one)}, 0)), "");
  EXPECT_EQ(simplify(ops::mul(*this, x, constant({1, 1, 1}, {1}))), "reshape");
  EXPECT_EQ(simplify(ops::div(*this, one, x)), "div");
  EXPECT_EQ(simplify(ops::div(*this, x, x)), "div");
  EXPECT_EQ(simplify(ops::sliceAxis(*this, input(counting({2})), 0, 1, 2, -1)), "slice");
}

TEST_F(Simplify, KeepsEveryCastThatLosesSomething) {
  const Reals reals{0, -1, 0.3, 255, 257, -129, 2049, 70000, 16777217, 4e9, -3e18, 1e300, NAN};
  const ir::Integers whole{0, -1, 1, 255, 257, -129, 2049, 70000, 16777217, 4000000001, INT64_MIN, INT64_MAX};
  std::vector<DType> dtypes;
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) dtypes.push_back(static_cast<DType>(i));
  for (const DType from : dtypes) {
    Graph graph;
    const ir::Value x = graph.input(isFloat(from) ? floats({std::ssize(reals)}, reals, from)
                                                  : integers({std::ssize(whole)}, whole, from));
    ir::Values results;
    for (const DType middle : dtypes) {
      for (const DType to : dtypes) results.push_back(ops::cast(graph, ops::cast(graph, x, middle), to));
    }
    const ir::Module before = graph.module(results);
    const auto expected = eval::evaluate(before, graph.feeds());
    const auto actual = eval::evaluate(passes::simplifyExpressions(before), graph.feeds());
    for (size_t i = 0; i < results.size(); ++i) {
      EXPECT_TRUE(matches(actual[i], expected[i], 0))
          << shortName(from) << " by " << shortName(dtypes[i / dtypes.size()]);
    }
  }
  EXPECT_EQ(simplify(ops::cast(*this, ops::cast(*this, input(counting({2})), DType::F64), DType::F32)), "");
}

TEST_F(Simplify, TurnsSmallPowersIntoCheaperSteps) {
  const ir::Value x = input(floats({6}, {-INFINITY, -2, -0.0, 0.3, 9, NAN}));
  const auto power = [&](double exponent) { return simplify(add(ops::kPow, {x, constant({}, {exponent})})); };
  EXPECT_EQ(power(1), "");
  EXPECT_EQ(power(2), "mul");
  EXPECT_EQ(power(3), "mul mul");
  EXPECT_EQ(power(4), "mul mul");
  EXPECT_EQ(power(-1), "div");
  EXPECT_EQ(power(0.5), "equal sqrt select abs");
  EXPECT_EQ(power(0.75), "pow");
}

TEST_F(Simplify, LeavesChecksThatCannotBothPassToTheRun) {
  const ir::Value shaped = ops::reshape(*this, input(counting({4})), dynamicInput(counting({4}))->type.shape);
  const ir::Module simplified = passes::simplifyExpressions(module({ops::reshape(*this, shaped, {5})}));
  EXPECT_THAT(messageOf<InputError>([&] { eval::evaluate(simplified, feeds()); }),
              testing::HasSubstr("4 elements against 5"));
}

}  // namespace
}  // namespace kiln::test
