// What the cost model decides for a product, and how tuning overrules it. No code is written.

#include "schedule/cpu/contraction_plan.h"

#include <gmock/gmock.h>

#include "schedule/backend.h"
#include "schedule/cpu/siblings.h"

namespace kiln::schedule::cpu {
namespace {

using testing::HasSubstr;
using Rows = ContractionPlan::Rows;

constexpr Machine kAvx2{.vectorBytes = 32, .vectorRegisters = 16, .shortRate = 2};
constexpr Machine kAvx512{.vectorBytes = 64,
                          .vectorRegisters = 32,
                          .level2Bytes = 1 << 20,
                          .dotsBytes = true,
                          .shortRate = 2,
                          .bfloatRate = 2};

class PlanOfProduct : public testing::Test {
 protected:
  ContractionPlan planOf(const sym::Expr& rows, int64_t depth, int64_t columns, bool ownsLaunch = true) {
    const bool inBytes = weight.dtype() == DType::I8;
    const DType sum = inBytes ? DType::I32 : DType::F32;
    const ir::Value left = ir::makeValue({inBytes ? DType::U8 : DType::F32, {rows, depth}});
    const ir::Value right = rightIsInput ? ir::makeValue({weight.dtype(), {depth, columns}})
                                         : ir::makeConstant(weight.view({depth, columns}, {0, 0}));
    const sym::Exprs axes{sym::index("row", rows), sym::index("column", columns)};
    const sym::Expr k = sym::index("k", depth);
    const ir::Scalar term = cast(sum, load(left, {axes[0], k})) * cast(sum, load(right, {k, axes[1]}));
    const ir::Scalar body = reduce(ir::Arithmetic::Add, {k}, term);
    const Group group{ir::makeValue({sum, {rows, columns}}), axes, axes, body, AxisOrder{0, 1}, {"product"}};
    Plan plan{machine, kCpuBackend, choices};
    ContractionPlan planned = planContraction(plan, group, matchContraction(axes, body).value(), ownsLaunch);
    EXPECT_TRUE(plan.launches.empty());
    return planned;
  }

  void setWeights(DType dtype, double value) { weight = Tensor::fromFloats(dtype, {}, {&value, 1}); }
  void SetUp() override { setWeights(DType::F32, 0.25); }

  Machine machine = kAvx512;
  Choices choices;
  Tensor weight;
  bool rightIsInput = false;
};

TEST_F(PlanOfProduct, Prints) {
  EXPECT_EQ(planOf(128, 3072, 768).explain(),
            "contraction [1, 128, 768, 3072] tile 6x64: blocks 1 of 132 rows, pieces 6 of 1 x 512 deep, "
            "rows as stored, right factor packed ahead");
  rightIsInput = true;
  EXPECT_THAT(planOf(sym::symbol("n"), 64, 64).explain(), HasSubstr("right factor packed by each task"));
}

TEST_F(PlanOfProduct, FitsTheMachineAndCoversTheProduct) {
  for (const Machine& kind : {kAvx2, kAvx512}) {
    for (const Precision precision : {Precision::Highest, Precision::High, Precision::Medium}) {
      machine = kind;
      machine.precision = precision;
      for (const auto& [rows, depth, columns] : std::vector<std::array<int64_t, 3>>{
               {1, 4096, 100}, {7, 3, 5}, {49, 4608, 96}, {197, 777, 150}, {12544, 27, 32}}) {
        const ContractionPlan plan = planOf(rows, depth, columns);
        SCOPED_TRACE(plan.explain());
        EXPECT_LT((plan.shape.rows + 1) * plan.shape.vectors, machine.vectorRegisters);
        EXPECT_LE(plan.panelRowsPerPiece() * plan.shape.width() * 4, machine.level2Bytes / 2);
        EXPECT_GE(plan.tiling.blocks().offset() * plan.tiling.blockRows(), rows);
        EXPECT_EQ(plan.tiling.firstRow(plan.tiling.blocks()), sym::Expr(rows));
        EXPECT_GE(plan.depth.pieces().offset() * plan.depth.stepsPerPiece * plan.depth.stretch, depth);
        EXPECT_LE(plan.unit.encoding ? plan.unit.encoding->precision : Precision::Highest, precision);
      }
    }
  }
}

TEST_F(PlanOfProduct, TakesTheFastestUnitThatKeepsThePrecision) {
  EXPECT_EQ(planOf(128, 768, 768).unit.name, "f32");
  machine.precision = Precision::High;
  EXPECT_EQ(planOf(128, 768, 768).unit.name, "i16");
  machine.precision = Precision::Medium;
  EXPECT_EQ(planOf(128, 768, 768).unit.name, "bf16");
  machine.tiles = Tiles::Real;
  EXPECT_EQ(planOf(128, 768, 768).unit.name, "amx");
}

TEST_F(PlanOfProduct, KeepsFloat32WhereRoundingDoesNotPayOrCannotBe) {
  machine.precision = Precision::High;
  EXPECT_EQ(planOf(1000, 8, 16).unit.name, "f32");
  setWeights(DType::F32, HUGE_VAL);
  EXPECT_EQ(planOf(128, 768, 768).unit.name, "f32");
}

TEST_F(PlanOfProduct, EncodesFewRowsFirstSoThatTasksShareThePanels) {
  machine.precision = Precision::High;
  EXPECT_EQ(planOf(128, 768, 768).rows, Rows::EncodedFirst);
  EXPECT_EQ(planOf(128, 768, 768, /*ownsLaunch=*/false).rows, Rows::EncodedInTask);
  EXPECT_EQ(planOf(4096, 768, 768).rows, Rows::EncodedInTask);
}

TEST_F(PlanOfProduct, CountsBytesInWordsAndFillsUpTileRegisters) {
  setWeights(DType::I8, 3);
  EXPECT_EQ(planOf(128, 500, 256).panelRows(), sym::Expr(125));
  machine.tiles = Tiles::Real;
  EXPECT_EQ(planOf(128, 500, 256).unit.name, "amx-u8");
  EXPECT_EQ(planOf(128, 500, 256).panelRows(), sym::Expr(128));
  EXPECT_EQ(planOf(1, 500, 256).unit.name, "u8");
}

TEST_F(PlanOfProduct, FollowsTuning) {
  const ContractionPlan untuned = planOf(128, 768, 768);
  const Decision decision = choices.decisions.back();
  choices.preferred[decision.key] = decision.candidates.at(1);
  const TileShape tuned = planOf(128, 768, 768).shape;
  EXPECT_NE(tuned.width(), untuned.shape.width());
  EXPECT_THAT(decision.candidates[1], HasSubstr(fmt::format("tile {}x{} ", tuned.rows, tuned.width())));
}

TEST_F(PlanOfProduct, SharesALaunchAtTheJointRateOfItsUnits) {
  Plan plan{machine, kCpuBackend, choices};
  for (const double rate : {1, 4}) {
    KernelWriter writer(plan);
    writer.startTasks(2);
    writer.noteRate(rate);
    writer.launch("product", {}, 1000);
  }
  mergeLastLaunches(plan);
  EXPECT_DOUBLE_EQ(plan.launches.back().unitRate, 2000.0 / (1000 + 250));
}

}  // namespace
}  // namespace kiln::schedule::cpu
