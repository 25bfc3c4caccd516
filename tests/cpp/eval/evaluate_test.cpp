#include "../common/control_flow.h"
#include "../common/graphs.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using Evaluate = GraphTest;

TEST_F(Evaluate, AWrongInputShowsWhatWasExpected) {
  const sym::Expr n = sym::size("n");
  const Tensor good = counting({2, 3});
  const ir::Value a = input(good, {n, 3});
  const ir::Module sum = module({ops::add(*this, a, input(good, {n, 3}))});
  const auto errorFor = [&](const std::map<std::string, Tensor>& inputs) {
    return messageOf<InputError>([&] { eval::evaluate(sum, inputs); });
  };
  EXPECT_EQ(errorFor({{"a", good}}), R"(missing input "b": the model takes "a": f32[n, 3], "b": f32[n, 3])");
  EXPECT_THAT(errorFor({{"a", good}, {"b", good}, {"z", good}}), HasSubstr(R"(unknown input "z")"));
  EXPECT_EQ(errorFor({{"a", counting({2, 4})}, {"b", good}}),
            R"(input "a" must be f32[n, 3], not f32[2, 4])");
  EXPECT_THAT(errorFor({{"a", noise({2, 3}, 1, DType::F64)}, {"b", good}}), HasSubstr("not f64[2, 3]"));
  EXPECT_THAT(errorFor({{"a", good}, {"b", counting({5, 3})}}), HasSubstr("n is 2 elsewhere"));
}

TEST_F(Evaluate, ReadsAnyStridesAndReturnsFreshTensors) {
  const Tensor reversed = counting({3000}).view({3, 500}, {-1, -6}, 2999);
  const ir::Value x = input(reversed);
  const Tensor same = run(x);
  EXPECT_TRUE(same.isRowMajor());
  EXPECT_NE(same.owner(), reversed.owner());
  EXPECT_TRUE(gives(add(ops::kAbs, {x}), reversed));
}

TEST_F(Evaluate, MovingAConstantCopiesNothing) {
  const Tensor weights = counting({4, 3, 2, 5});
  const ir::Value w = ir::makeConstant(weights);
  for (const ir::Value& moved : {ops::transpose(*this, w, {3, 1, 0, 2}), ops::reshape(*this, w, {120}),
                                 ops::reshape(*this, w, {6, 20}), ops::sliceAxis(*this, w, 1, 2, 2, -1),
                                 ops::broadcastTo(*this, w, {7, 4, 3, 2, 5})}) {
    ASSERT_TRUE(eval::isConstant(*producer(moved)));
    EXPECT_EQ(eval::evaluateConstant(*producer(moved))[0].owner(), weights.owner()) << moved->type.toString();
  }
  EXPECT_FALSE(eval::isConstant(*producer(ops::iota(*this, sym::size("n")))));
}

TEST_F(Evaluate, ReadsSizesWithinTheirRange) {
  const sym::Expr size = readSizes(input(integers({1}, {2})))[0];
  const ir::Value counted = ops::iota(*this, size);
  EXPECT_TRUE(gives(counted, integers({2}, {0, 1})));
  readSizes(input(integers({1}, {-1})), {0, 9});
  EXPECT_THAT(runError(counted), HasSubstr("is given -1 where it needs a value from 0 to 9"));
}

TEST_F(Evaluate, AnIfRunsOneBranchAndTakesItsSize) {
  const ir::Value x = input(counting({2}));
  const Branch twice = [&](ir::Builder& inner) { return ops::concat(inner, {x, x}, 0); };
  const Branch once = [&](ir::Builder&) { return ir::Value(x); };
  for (const int64_t flag : {0, 1}) {
    const ir::Value chosen = addIf(*this, input(integers({}, {flag}, DType::Bool)), twice, once);
    EXPECT_TRUE(
        gives(add(ops::kNeg, {chosen}), flag != 0 ? floats({4}, {0, -1, 0, -1}) : floats({2}, {0, -1})));
  }
}

/// Doubles a vector's length while the length is below 5, and stacks the number of each trip.
ir::Values addDoublingLoop(Graph& graph, int64_t trips) {
  const sym::Expr trip = sym::index("trip", trips);
  const sym::Expr length = sym::size("length");
  const sym::Expr made = sym::size("made");
  const ir::Value going = ir::makeValue({DType::Bool, {}});
  const ir::Value list = ir::makeValue({DType::F32, {length}});
  ir::Builder body(&graph);
  const ir::Values results{
      ops::less(body, ops::sizes(body, {2 * length}, {}), ops::integerScalar(DType::I64, 5)),
      ops::concat(body, {list, list}, 0), ops::sizes(body, {trip}, {1})};
  ir::Values outputs{ir::makeValue(going->type), ir::makeValue(list->type),
                     ir::makeValue({DType::I64, {made, 1}})};
  graph.append({.op = &ir::kLoop,
                .inputs = {ops::integerScalar(DType::Bool, 1), graph.input(floats({1}, {7}))},
                .attributes = {{"conditional", int64_t{1}}},
                .outputs = outputs,
                .blocks = {body.finish({going, list}, results)},
                .defines = {trip, length, made}});
  return outputs;
}

TEST_F(Evaluate, ALoopCarriesGrowingValuesAndStacksTheRest) {
  const ir::Values stopped = addDoublingLoop(*this, INT64_MAX);
  EXPECT_TRUE(gives(stopped[1], floats({8}, Reals(8, 7))));
  EXPECT_TRUE(gives(stopped[2], integers({3, 1}, {0, 1, 2})));
  EXPECT_TRUE(gives(addDoublingLoop(*this, 1)[1], floats({2}, {7, 7})));
  EXPECT_TRUE(gives(addDoublingLoop(*this, 0)[2], integers({0, 1}, {})));
}

/// Counts how often each of 0, 1 and 2 occurs before the first negative element.
ir::Routine histogram(ir::Call& call) {
  using Kind = ir::Statement::Kind;
  const ir::Value counts = ir::makeValue({DType::I64, {3}});
  const sym::Expr i = sym::index("i", call[0]->type.shape[0]);
  const sym::Expr bin = sym::index("bin", 3);
  const ir::Scalar element = ir::load(call[0], {i});
  const ir::Statement count{Kind::Store, counts, {bin}, ir::load(counts, {bin}) + 1};
  const ir::Statement choose{Kind::Bind, nullptr, {bin}, element, {count}};
  return {.outputs = {counts},
          .initial = {{ir::makeAxes({3}), ir::indexValue(0)}},
          .body = {{Kind::For, nullptr, {i}, ir::lessEqual(ir::indexValue(0), element), {choose}}}};
}

TEST_F(Evaluate, RunsRoutines) {
  static const ir::Op kHistogram{.name = "histogram", .operands = {"x"}, .routine = histogram};
  EXPECT_TRUE(gives(add(kHistogram, {input(integers({5}, {2, 0, 2, -1, 1}))}), integers({3}, {1, 0, 2})));
  EXPECT_THAT(runError(add(kHistogram, {input(integers({1}, {3}))})),
              HasSubstr("out of range: 3 for size 3"));
}

ir::Compute prefixSums(ir::Call& call) {
  const sym::Exprs axes = ir::makeAxes(call[0]->type.shape);
  const sym::Expr k = sym::index("k", axes[0] + 1);
  return {axes, ir::reduce(ir::Arithmetic::Add, {k}, ir::load(call[0], {k}))};
}

TEST_F(Evaluate, AReductionMayDependOnTheOutputIndex) {
  static const ir::Op kPrefixSums{.name = "prefix_sums", .operands = {"x"}, .compute = prefixSums};
  EXPECT_TRUE(gives(add(kPrefixSums, {input(counting({4}, 1))}), floats({4}, {1, 3, 6, 10})));
}

TEST_F(Evaluate, LongSumsKeepTheirPrecision) {
  Reals values(5001, 1);
  values.front() = 1 << 25;
  const ir::Value sum = ops::reduce(*this, ops::kReduceSum, input(floats({5001}, values)), {0}, false);
  EXPECT_TRUE(gives(sum, floats({}, {(1 << 25) + 5000}), 0));
}

}  // namespace
}  // namespace kiln::test
