#include "schedule/cpu/attention/plan.h"

#include <algorithm>
#include <array>

#include "schedule/cpu/attention/attention.h"
#include "schedule/cpu/attention/pieces.h"
#include "schedule/estimate.h"
#include "sym/bounds.h"

namespace kiln::schedule::cpu {
namespace {

/// With more, a band's queries and sums would not stay in cache.
constexpr int64_t kMostFeatures = 1024;
/// A panel's scores for this many keys about fill the level 1 cache.
constexpr int64_t kBlockKeys = 128;
constexpr int64_t kMostBandRows = 512;
constexpr int64_t kWantedBands = 8;
constexpr int64_t kMostRowsTogether = 4;
constexpr int64_t kMostRowsOfOneQuery = 32;

/// The unit for a block's values times a band's weights. The other product follows it, since it shares the
/// panels and has less to encode.
ProductUnit unitOf(const Plan& plan, const AttentionPlan& p) {
  const sym::Exprs axes = ir::makeAxes({p.valueFeatures, p.bandRows});
  const sym::Expr key = sym::index("key", p.blockKeys);
  const auto factor = [&](const sym::Exprs& indices) {
    const DType accuracy = p.op.mayRound ? DType::F16 : DType::F32;
    return cast(DType::F32, load(ir::makeValue({accuracy, sym::extentsOf(indices)}), indices));
  };
  const auto product = matchContraction(
      axes, reduce(ir::Arithmetic::Add, {key}, factor({axes[0], key}) * factor({key, axes[1]})));
  return product ? chooseUnit(plan, *product) : plainUnit(DType::F32);
}

/// Staging a block is paid once for each band, so bands are as tall as the cache and the number of tasks
/// allow.
int64_t bandRowsOf(const Machine& machine, const AttentionPlan& p, int64_t panelRows) {
  const int64_t fitting =
      machine.level2Bytes / 4 / ((p.keyFeatures + p.valueFeatures) * byteSize(DType::F32));
  const int64_t mostPanels = std::max<int64_t>(std::min(fitting, kMostBandRows) / panelRows, 1);
  if (!p.rows.isConstant()) return divideUp(mostPanels, 2) * panelRows;
  const int64_t panels = divideUp(p.rows.offset(), panelRows);
  const int64_t bands =
      std::max(divideUp(panels, mostPanels), divideUp(kWantedBands, leastCountOf(ir::makeAxes(p.heads))));
  return divideUp(panels, bands) * panelRows;
}

int64_t blockKeysOf(Plan& plan, const AttentionPlan& p, const std::string& origin) {
  const int64_t keys = std::max<int64_t>(sym::rangeOf(p.op.keyCount()).highest, 1);
  if (keys <= kBlockKeys) return keys;
  const std::array sizes{kBlockKeys, kBlockKeys / 2, 2 * kBlockKeys};
  Decision decision{
      fmt::format("attention {} by {}", p.op.queries->type.toString(), p.op.values->type.toString()),
      {},
      {origin}};
  for (const int64_t size : sizes) decision.candidates.push_back(fmt::format("blocks of {}", size));
  return std::min(keys, sizes[plan.choices.pick(std::move(decision))]);
}

AttentionPlan inPanels(Plan& plan, AttentionPlan p, const std::string& origin) {
  const Machine& machine = plan.machine;
  const int lanes = machine.lanes(DType::F32);
  p.blockKeys = blockKeysOf(plan, p, origin);
  p.bandRows = bandRowsOf(machine, p, lanes);
  p.unit = unitOf(plan, p);
  p.shape = rankTiles(machine, p.unit, kBlockKeys,
                      p.rows.isConstant() ? roundUp(p.rows.offset(), lanes) : kMostBandRows,
                      /*evenRows=*/true)
                .front();
  p.bandRows = bandRowsOf(machine, p, p.shape.width());
  return p;
}

AttentionPlan forFewRows(AttentionPlan p, int64_t mostRows) {
  const bool isShort = sym::provesAtMost(p.op.keyCount(), 2 * kPieceKeys);
  // Where the keys are the queries' own, they are as few.
  p.method = isShort || p.op.keyCount() == p.op.queryCount() ? AttentionPlan::Method::Rows
                                                             : AttentionPlan::Method::Pieces;
  p.bandRows = mostRows;
  const int64_t likely = p.rows.isConstant() || p.method == AttentionPlan::Method::Rows ? mostRows : p.group;
  p.rowsTogether = divideUp(likely, divideUp(likely, kMostRowsTogether));
  return p;
}

}  // namespace

bool hasAttentionSchedule(const ir::Node& node) { return isAttentionWithin(node, kMostFeatures); }

bool AttentionPlan::maySkipBlocks() const {
  return method == Method::Panels && (op.mask || op.bias || op.hasWindow()) && op.hidden <= 0 &&
         !sym::provesAtMost(op.keyCount(), blockKeys);
}

std::string AttentionPlan::toString() const {
  const std::string sizes = describeSizes();
  if (method != Method::Panels) return sizes + (method == Method::Rows ? " by rows" : " by rows in pieces");
  return fmt::format("{} in blocks of {}x{}{}", sizes, bandRows, blockKeys, unit.suffix());
}

std::vector<AttentionPlan> planAttention(Plan& plan, const ir::Node& node) {
  AttentionPlan p(node);
  p.unit = plainUnit(DType::F32);

  const int lanes = plan.machine.lanes(DType::F32);
  // One query of each head is few however many heads share their keys.
  const int64_t few = std::max<int64_t>(3 * lanes / 4, std::min(p.group, kMostRowsOfOneQuery));
  if (sym::provesAtMost(p.rows, few)) return {forFewRows(p, sym::rangeOf(p.rows).highest)};
  std::vector<AttentionPlan> plans{inPanels(plan, p, node.origin)};
  if (sym::provesLess(few, p.rows)) return plans;
  plans.push_back(forFewRows(p, few));
  plans[0].condition = p.rows - few;
  plans[1].condition = few + 1 - p.rows;
  return plans;
}

}  // namespace kiln::schedule::cpu
