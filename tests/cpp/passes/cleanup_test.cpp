#include "../common/control_flow.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/layers/normalize.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "pass_test.h"
#include "passes/arithmetic/arithmetic_passes.h"

namespace kiln::test {
namespace {

using DeadCode = PassTest;
using CommonSubexpressions = PassTest;
using FoldConstants = PassTest;
using ExpandComposites = PassTest;
using AllPasses = PassTest;

TEST_F(DeadCode, KeepsChecksAndTheSizesThatAreUsed) {
  const ir::Value sizes = input(integers({1}, {3}));
  readSizes(add(ops::kNeg, {sizes}));
  const sym::Expr checked = readSizes(add(ops::kAbs, {sizes}), {0, 9})[0];
  require({checked - 1, "is empty", {}});
  EXPECT_EQ(bodyOf(apply(passes::eliminateDeadCode, {sizes})), R"(
  %0: i64[1] = abs(%a)
  read_sizes(%0) defines(size in 0..9)
  require() details=[] message="is empty" slack=[size - 1]
  return "out" = %a
)");
}

TEST_F(CommonSubexpressions, MergesEqualNodesAndConstants) {
  const ir::Value x = input(counting({2}));
  const auto half = [&](int64_t start) {
    return ops::sliceAxis(*this, ops::mul(*this, x, constant({}, {2})), 0, start, 1);
  };
  EXPECT_EQ(bodyOf(apply(passes::eliminateCommonSubexpressions, {half(0), half(1), half(0)})), R"(
  %0: f32[2] = mul(%a, f32[]{2})
  %1: f32[1] = slice(%0) sizes=[1] starts=[0] steps=[1]
  %2: f32[1] = slice(%0) sizes=[1] starts=[1] steps=[1]
  return "out" = %1, "out" = %2, "out" = %1
)");
}

TEST_F(CommonSubexpressions, TellsApartConstantsThatStartAlike) {
  const ir::Value x = input(counting({100}));
  const auto times = [&](double last) {
    Reals values(100);
    values.back() = last;
    return ops::mul(*this, x, constant({100}, values));
  };
  EXPECT_EQ(operatorsAfter(passes::eliminateCommonSubexpressions,
                           {times(0), times(-0.0), times(1), times(0), times(1)}),
            "mul mul mul");
}

TEST_F(CommonSubexpressions, ReusesOnlyWhatIsInScope) {
  const ir::Value x = input(counting({2}));
  const ir::Value outer = add(ops::kNeg, {x});
  const Branch branch = [&](ir::Builder& inner) {
    const ir::Value negated = inner.add(ops::kNeg, {x});
    return ops::add(inner, negated, inner.add(ops::kExp, {x}));
  };
  const ir::Value chosen = addIf(*this, input(integers({}, {0}, DType::Bool)), branch, branch);
  const ir::Module merged =
      apply(passes::eliminateCommonSubexpressions, {outer, chosen, add(ops::kExp, {x})});
  ASSERT_EQ(merged.main.nodes.size(), 3);
  for (const ir::Block& block : merged.main.nodes[1].blocks) EXPECT_EQ(block.nodes.size(), 2);
}

TEST_F(FoldConstants, EvaluatesChainsAndComposites) {
  const ir::Value counted = ops::cast(*this, ops::iota(*this, 2), DType::F32);
  const ir::Value weights = ops::softmax(*this, ops::mul(*this, counted, constant({}, {0})), {0});
  EXPECT_EQ(bodyOf(apply(passes::foldConstants, {ops::add(*this, input(counting({2})), weights)})), R"(
  %0: f32[2] = add(%a, f32[2]{0.5, 0.5})
  return "out" = %0
)");
}

TEST_F(FoldConstants, NeverEnlargesALargeConstant) {
  const ir::Value narrow = ir::makeConstant(noise({200, 200}, 1, DType::I8));
  const ir::Value transposed = ops::transpose(*this, narrow, {1, 0});
  EXPECT_EQ(operatorsAfter(passes::foldConstants, {ops::cast(*this, transposed, DType::F32)}), "cast");
  EXPECT_EQ(operatorsAfter(passes::foldConstants, {ops::broadcastTo(*this, constant({}, {1}), {200, 200})}),
            "broadcast_to");
  EXPECT_EQ(operatorsAfter(passes::foldConstants, {ops::concat(*this, {narrow, narrow}, 0)}), "concat");
}

TEST_F(FoldConstants, LeavesAFaultToTheRun) {
  const ir::Value table = constant({2}, {1, 2});
  const auto lookUp = [&](int64_t index) {
    return [&, index](ir::Builder& inner) {
      return ops::gather(inner, table, ops::integerScalar(DType::I64, index), 0);
    };
  };
  const ir::Value chosen = addIf(*this, input(integers({}, {1}, DType::Bool)), lookUp(1), lookUp(2));
  const ir::Module folded = apply(passes::foldConstants, {chosen});
  EXPECT_EQ(folded.main.nodes[0].blocks[0].nodes.size(), 0);
  EXPECT_EQ(folded.main.nodes[0].blocks[1].nodes.size(), 1);
}

TEST_F(ExpandComposites, KeepsTheOrigin) {
  setOrigin("s");
  EXPECT_EQ(bodyOf(apply(passes::expandComposites, {ops::softmax(*this, dynamicInput(counting({3})), {0})})),
            R"(
  %0: f32[1] = reduce_max(%a) axes=(0) keep_dims=1 @"s"
  %1: f32[n] = sub(%a, %0) @"s"
  %2: f32[n] = exp(%1) @"s"
  %3: f32[1] = reduce_sum(%2) axes=(0) keep_dims=1 @"s"
  %4: f32[n] = div(%2, %3) @"s"
  return "out" = %4
)");
}

TEST_F(ExpandComposites, ReachesCompositesInsideComposites) {
  static const ir::Op kOuter{
      .name = "outer", .operands = {"x"}, .expand = [](ir::Builder& builder, ir::Call& call) {
        return ir::Values{ops::softmax(builder, call[0], {0})};
      }};
  EXPECT_EQ(operatorsAfter(passes::expandComposites, {add(kOuter, {input(counting({3}))})}),
            "reduce_max sub exp reduce_sum div");
}

TEST_F(AllPasses, TakeAChainOfAHundredThousandNodes) {
  ir::Value x = input(counting({2}));
  const ir::Value one = constant({}, {1});
  for (int i = 0; i < 50'000; ++i) x = ops::mul(*this, ops::add(*this, x, one), one);
  ir::Module chain = module({x});
  for (const Pass pass :
       {passes::simplifyInference, passes::foldConstants, passes::foldExplicitPadding, passes::foldScaleAxis,
        passes::expandComposites, passes::eliminateCommonSubexpressions, passes::simplifyExpressions}) {
    chain = pass(chain);
  }
  EXPECT_EQ(std::ranges::count(bodyOf(chain), '\n'), 50'002);
  EXPECT_TRUE(matches(eval::evaluate(chain, feeds())[0], counting({2}, 50'000)));
}

}  // namespace
}  // namespace kiln::test
