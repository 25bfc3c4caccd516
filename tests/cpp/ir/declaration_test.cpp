#include "../common/graphs.h"
#include "ops/elementwise/elementwise.h"

namespace kiln::test {
namespace {

using Declaration = GraphTest;

/// x * scale + shift, and x itself.
ir::Values affine(ir::Builder& builder, ir::Call& call) {
  const ir::Value scaled = call.has(1) ? ops::mul(builder, call[0], call[1]) : call[0];
  return {call.has(2) ? ops::add(builder, scaled, call[2]) : scaled, call[0]};
}

const ir::Op kAffine{.name = "affine",
                     .operands = {"x", {"scale", ir::kOptional}, {"shift", ir::kOptional}},
                     .results = {"y", "x"},
                     .expand = affine};

TEST_F(Declaration, OptionalOperandsAreLeftOutInAnyCombination) {
  const ir::Value x = input(floats({1}, {5}));
  const ir::Value k = input(floats({1}, {3}));
  EXPECT_TRUE(gives(add(kAffine, {x}), floats({1}, {5})));
  EXPECT_TRUE(gives(add(kAffine, {x, k, nullptr}), floats({1}, {15})));
  EXPECT_TRUE(gives(add(kAffine, {x, nullptr, k}), floats({1}, {8})));
  EXPECT_TRUE(gives(add(kAffine, {x, k, k}), floats({1}, {18})));
  EXPECT_MODEL_ERROR(add(kAffine, {nullptr, k}), "lacks input 0: x");
  EXPECT_MODEL_ERROR(add(kAffine, {x, k, k, k}), "needs 1 to 3 inputs, not 4: x, scale, shift");
}

TEST_F(Declaration, ANodeIsCopiedByItsInputsAndAttributes) {
  const ir::Value x = input(floats({1}, {5}));
  ir::Builder copies;
  const ir::Node& node = *copies.producer(copies.add(kAffine, {x, nullptr, x}));
  const ir::Node& copy = *copies.producer(copies.add(kAffine, node.inputs, node.attributes));
  EXPECT_EQ(copy.inputs, (ir::Values{x, x}));
  EXPECT_EQ(copy.attributes, (ir::Attributes{{"absent", ir::Integers{1}}}));
  EXPECT_EQ(copy.operand(1), nullptr);
  EXPECT_EQ(copy.operand(2), x);
}

}  // namespace
}  // namespace kiln::test
