#include "../common/control_flow.h"
#include "../common/graphs.h"
#include "ir/printer.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using Build = GraphTest;
using Print = GraphTest;

TEST(Scalar, DropsWhatIsProven) {
  const sym::Expr i = sym::index("i", 4);
  const ir::Scalar then = ir::indexValue(i);
  const ir::Scalar otherwise = ir::indexValue(7);
  EXPECT_EQ(ir::when({i, 3 - i}, then, otherwise).get(), then.get());
  EXPECT_EQ(ir::when({i, i - 4}, then, otherwise).get(), otherwise.get());
  const ir::Scalar guarded = ir::when({i, i - 1}, then, otherwise);
  EXPECT_EQ(guarded->indices, sym::Exprs{i - 1});
  EXPECT_EQ(ir::substitute(guarded, {{i, 0}})->integer, 7);
}

TEST(Scalar, SubstitutionDoesNotCaptureAReducedIndex) {
  const sym::Expr i = sym::index("i", 4);
  const sym::Expr k = sym::index("k", 4);
  const ir::Scalar sum = ir::reduce(ir::Arithmetic::Add, {k}, ir::indexValue(i * 10 + k));
  EXPECT_EQ(ir::freeSymbols(sum), std::set{i});
  EXPECT_EQ(ir::substitute(sum, {{k, 1}}).get(), sum.get());
  const ir::Scalar moved = ir::substitute(sum, {{i, k}});
  EXPECT_EQ(ir::freeSymbols(moved), std::set{k});
  EXPECT_EQ(moved->operands[0]->indices[0], k * 10 + moved->indices[0]);
}

TEST(Scalar, CastsOfConstantsFoldOnlyWhereExact) {
  EXPECT_EQ(ir::cast(DType::F32, ir::indexValue(9))->real, 9);
  EXPECT_EQ(ir::cast(DType::U8, ir::indexValue(257))->integer, 1);
  EXPECT_EQ(ir::cast(DType::F32, ir::integerConstant(DType::U64, -1))->kind, ir::ScalarNode::Kind::Cast);
}

TEST_F(Build, ChecksEachRequirementOnce) {
  const ir::Value a = dynamicInput(counting({2}));
  const ir::Value b = dynamicInput(counting({2}));
  const ir::Module built = module({ops::add(*this, a, b), ops::mul(*this, b, a)});
  EXPECT_EQ(std::ranges::count(built.main.nodes, &ir::kRequire, &ir::Node::op), 2);
}

TEST_F(Build, RefusesATensorTooLargeToExist) {
  EXPECT_MODEL_ERROR(ops::broadcastTo(*this, input(counting({})), {1 << 30, 1 << 30}), "too large");
}

TEST_F(Print, ShowsBlocksSymbolsAndConstants) {
  const ir::Value x = input(counting({2}), {sym::size("a size")});
  const ir::Value flag = input(integers({1}, {1}, DType::Bool));
  setOrigin("say \"hi\"\n");
  const ir::Value chosen = addIf(
      *this, flag,
      [&](ir::Builder& inner) { return ops::concat(inner, {x, ir::makeConstant(floats({2}, {0.1, 2}))}, 0); },
      [&](ir::Builder& inner) { return ops::elu(inner, x, 0.5); });
  setOrigin("");
  const sym::Exprs sizes = readSizes(ir::makeConstant(integers({2}, {1, 2})), {0, 9});
  EXPECT_EQ(ir::print(module({chosen, ops::sizes(*this, sizes, {2})})),
            R"(tensorkiln 1

module(%a: f32["a size"], %b: bool[1]) {
  %0: f32[chosen] = if(%b) defines(chosen) block() {
    %1: f32["a size" + 2] = concat(%a, f32[2]{0.1, 2}) axis=0 @"say \"hi\"\n"
    yield %1
  } block() {
    %2: f32["a size"] = elu(%a) scale=0.5 width=1.0 @"say \"hi\"\n"
    yield %2
  }
  read_sizes(i64[2]{1, 2}) defines(size in 0..9, size.1 in 0..9)
  %3: i64[2] = sizes() shape=(2) values=[size, size.1]
  return "out" = %0, "out" = %3
}
)");
}

TEST_F(Print, ShowsALargeConstantByItsHash) {
  const auto printed = [&](const Tensor& tensor) { return ir::print(module({ir::makeConstant(tensor)})); };
  const Tensor strided = counting({10, 10}).view({10, 10}, {1, 10});
  EXPECT_THAT(printed(strided), HasSubstr("f32[10, 10]{$"));
  EXPECT_EQ(printed(strided), printed(strided.contiguous()));
  EXPECT_NE(printed(strided), printed(counting({10, 10})));
}

class Verify : public GraphTest {
 protected:
  /// What the verifier says once a valid module of a negation and an `if` is damaged.
  std::string complaintAfter(const std::function<void(ir::Block&)>& damage) {
    const ir::Value x = add(ops::kNeg, {input(counting({2}))});
    const Branch branch = [&](ir::Builder& inner) { return ops::reshape(inner, x, {2}); };
    ir::Module damaged = module({addIf(*this, input(integers({}, {1}, DType::Bool)), branch, branch)});
    finish({}, {});
    damage(damaged.main);
    return messageOf<InternalError>([&] { ir::verify(damaged); });
  }
};

TEST_F(Verify, FindsValuesOutOfScope) {
  EXPECT_THAT(complaintAfter([](ir::Block& main) { std::swap(main.nodes[0], main.nodes[1]); }),
              HasSubstr("not in scope"));
  EXPECT_THAT(complaintAfter([](ir::Block& main) { main.results = main.nodes[1].blocks[0].results; }),
              HasSubstr("not in scope"));
  EXPECT_THAT(complaintAfter([](ir::Block& main) { main.nodes.push_back(main.nodes[0]); }),
              HasSubstr("not new"));
}

TEST_F(Verify, FindsWrongTypesAndUnknownSymbols) {
  EXPECT_THAT(complaintAfter([](ir::Block& main) { main.nodes[0].op = &ops::kIsNan; }),
              HasSubstr("has f32[2] in place of bool[2]"));
  EXPECT_THAT(complaintAfter([](ir::Block& main) { main.nodes[0].op = &ops::kNot; }),
              HasSubstr("cannot apply not"));
  EXPECT_THAT(complaintAfter([](ir::Block& main) {
                main.nodes[1].blocks[0].nodes[0].attributes["shape"] = sym::Exprs{sym::size("stray")};
              }),
              HasSubstr("symbol stray"));
  EXPECT_THAT(complaintAfter([](ir::Block& main) { main.nodes[1].inputs = main.nodes[0].outputs; }),
              HasSubstr("needs one bool"));
}

}  // namespace
}  // namespace kiln::test
