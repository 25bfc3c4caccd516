#include <cstdlib>
#include <limits>

#include "programs.h"

namespace kiln::test {
namespace {

using runtime::Model;

Values firstOutput(const Model& model, const std::vector<Tensor>& inputs = {}) {
  return model.run(inputs).at(0).toIntegers();
}

/// Makes the values of some size registers the program's output.
void outputSizes(ProgramBuilder& builder, const std::vector<uint32_t>& registers) {
  const uint32_t count = builder.size(std::ssize(registers));
  const uint32_t result = builder.allocate(builder.size(8 * std::ssize(registers)));
  builder.launch("storeSizes", {{result, 0}}, registers, count);
  builder.output("sizes", DType::I64, {{count}}, result);
}

int64_t computed(SizeOp op, int64_t left, int64_t right) {
  ProgramBuilder builder;
  outputSizes(builder, {builder.compute(op, builder.size(left), builder.size(right))});
  return firstOutput(Model(link(builder))).at(0);
}

TEST(Executor, ComputesSizesAsPythonDoes) {
  // left, right, left // right, left % right
  const std::vector<std::array<int64_t, 4>> cases{{7, 2, 3, 1},    {-7, 2, -4, 1}, {7, -2, -4, -1},
                                                  {-7, -2, 3, -1}, {-6, 2, -3, 0}, {7, -1, -7, 0},
                                                  {7, 0, 0, 0}};
  for (const auto& [left, right, quotient, remainder] : cases) {
    EXPECT_EQ(computed(SizeOp::FloorDivide, left, right), quotient);
    EXPECT_EQ(computed(SizeOp::Modulo, left, right), remainder);
  }
  EXPECT_EQ(computed(SizeOp::Minimum, 3, -4), -4);
  EXPECT_EQ(computed(SizeOp::Maximum, 3, -4), 3);
  EXPECT_EQ(computed(SizeOp::Copy, 3, -4), 3);
}

TEST(Executor, ReportsOverflow) {
  constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  EXPECT_THROW(computed(SizeOp::Add, kLowest, -1), InputError);
  EXPECT_THROW(computed(SizeOp::Multiply, kLowest, 2), InputError);
  EXPECT_THROW(computed(SizeOp::FloorDivide, kLowest, -1), InputError);
  EXPECT_EQ(computed(SizeOp::Modulo, kLowest, -1), 0);
}

TEST(Executor, ReadsWeightsPreparedMemoryAndTheArena) {
  ProgramBuilder builder;
  builder.program.prepared_bytes = 16;
  builder.program.arena_bytes = 4 << 20;
  const uint32_t two = builder.size(2);
  const uint32_t eight = builder.size(8);
  const uint32_t x = builder.input("x", DType::I64, {{two}});
  builder.code = &builder.program.prepare;
  builder.launch("add", {{kPrepared, 0}, {kWeights, 0}, {kWeights, 16}}, {}, two).scratch_bytes = eight;
  builder.code = &builder.program.main;
  const Address temporary(kArena, (4 << 20) - 16);
  builder.launch("add", {temporary, {kPrepared, 0}, {x, 0}}, {}, two).scratch_bytes = eight;
  const uint32_t y = builder.allocate(builder.size(16));
  builder.copy({y, 0}, temporary, builder.size(16));
  builder.output("y", DType::I64, {{two}}, y);
  EXPECT_EQ(firstOutput(Model(link(builder, {1, 2, 10, 20})), {vectorOf({100, 200})}), (Values{111, 222}));
}

/// Counts down from its input, appending each number to its output.
Artifact countdown() {
  ProgramBuilder builder;
  builder.program.arena_bytes = 8;
  const uint32_t eight = builder.size(8);
  const uint32_t position = builder.size();
  const uint32_t left = builder.readSize({builder.input("from", DType::I64, {{builder.size(1)}}), 0});
  builder.emit(RequireT{{}, left, {"cannot count down from ", "!"}, {left}});
  const uint32_t length = builder.compute(SizeOp::Copy, left, 0);
  const uint32_t list = builder.allocate(builder.size(0));
  const auto top = static_cast<uint32_t>(builder.code->size());
  JumpUnlessPositiveT& leave = builder.emit(JumpUnlessPositiveT{{}, left});
  builder.launch("storeSizes", {{kArena, 0}}, {left}, builder.size(1));
  builder.append(list, position, {kArena, 0}, eight);
  builder.emit(ComputeSizeT{{}, SizeOp::Add, position, position, eight});
  builder.emit(ComputeSizeT{{}, SizeOp::Add, left, left, builder.size(-1)});
  builder.emit(JumpT{{}, top});
  leave.target = builder.code->size();
  builder.output("list", DType::I64, {{length, "length"}}, list);
  return link(builder);
}

TEST(Executor, LoopsAndAppends) {
  const Model model(countdown());
  for (const int64_t from : {3, 0, 100'000, 9}) {
    Values expected;
    for (int64_t value = from; value > 0; --value) expected.push_back(value);
    EXPECT_EQ(firstOutput(model, {vectorOf({from})}), expected);
  }
}

TEST(Executor, ReportsAFailedRequirementAndRunsAgain) {
  const Model model(countdown());
  EXPECT_THAT([&] { firstOutput(model, {vectorOf({-5})}); }, fails<InputError>("cannot count down from -5!"));
  EXPECT_EQ(firstOutput(model, {vectorOf({2})}), (Values{2, 1}));
}

TEST(Executor, KeepsASharedBlockAlive) {
  ProgramBuilder builder;
  const uint32_t bytes = builder.size(16);
  const uint32_t first = builder.allocate(bytes);
  builder.copy({first, 0}, {kWeights, 0}, bytes);
  const uint32_t alias = builder.share({first, 8});
  builder.emit(ReleaseT{{}, first});
  builder.copy({builder.allocate(bytes), 0}, {kWeights, 16}, bytes);
  outputSizes(builder, {builder.readSize({alias, 0})});
  EXPECT_EQ(firstOutput(Model(link(builder, {1, 2, 3, 4}))), Values{2});
}

TEST(Executor, ReportsAFaultFromAnyTask) {
  ProgramBuilder builder;
  const uint32_t count = builder.size(100);
  const uint32_t x = builder.input("x", DType::I64, {{count}});
  builder.launch("refuseNegative", {{x, 0}}, {}, count).faults = {"another fault", "negative"};
  const Model model(link(builder), {.threads = 3});
  for (size_t position = 0; position < 100; ++position) {
    Values values(100);
    EXPECT_NO_THROW(model.run(std::vector{vectorOf(values)}));
    values[position] = -1;
    EXPECT_THAT([&] { model.run(std::vector{vectorOf(values)}); }, fails<InputError>("negative"));
  }
}

TEST(Executor, ReportsImpossibleAllocations) {
  const auto allocate = [](int64_t bytes) {
    ProgramBuilder builder;
    builder.allocate(builder.size(bytes));
    Model(link(builder)).run(std::vector<Tensor>{});
  };
  EXPECT_THAT([&] { allocate(-8); }, fails<InputError>("negative size -8"));
  EXPECT_THAT([&] { allocate(int64_t{1} << 49); }, fails<DeviceError>("out of memory"));
  EXPECT_THAT([&] { allocate(std::numeric_limits<int64_t>::max()); }, fails<DeviceError>("out of memory"));
}

TEST(Executor, PoisonsMemoryOnRequest) {
  ProgramBuilder builder;
  builder.program.arena_bytes = builder.program.prepared_bytes = 8;
  const uint32_t block = builder.allocate(builder.size(8));
  outputSizes(builder, {builder.readSize({kArena, 0}), builder.readSize({kPrepared, 0}),
                        builder.readSize({block, 0})});
  builder.copy({kArena, 0}, {kWeights, 0}, builder.size(8));
  builder.copy({block, 0}, {kWeights, 0}, builder.size(8));
  setenv("KILN_POISON", "1", 1);
  const Model model(link(builder, {5}));
  unsetenv("KILN_POISON");
  for (int run = 0; run < 2; ++run) EXPECT_EQ(firstOutput(model), (Values{-1, -1, -1}));
}

}  // namespace
}  // namespace kiln::test
