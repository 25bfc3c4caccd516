#include "schedule/gpu/attention/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "schedule/estimate.h"
#include "support/error.h"

namespace kiln::schedule::gpu {
namespace {

constexpr size_t kOfferedBandTilings = 32;

// What symbolic sizes are taken for.
constexpr int64_t kShortText = 128;
constexpr int64_t kLongText = 2048;
constexpr int64_t kLargeBatch = 32;

std::string_view unitNameOf(const BandTiling& t) {
  if (!t.tensorCores) return "f32";
  return t.keys.dtype == DType::F32 ? "tf32" : shortName(t.keys.dtype);
}

class AttentionPlanner {
 public:
  AttentionPlanner(Plan& plan, const ir::Node& node)
      : plan_(plan),
        origin_(node.origin),
        p_(node),
        heads_(sym::product(p_.heads)),
        leastHeads_(leastCountOf(ir::makeAxes(p_.heads))),
        ownKeys_(p_.op.keyCount() == p_.op.queryCount()) {}

  std::vector<AttentionPlan> plans() {
    if (heads_.isConstant() && p_.rows.isConstant()) {
      add(tilingFor(sizes(leastHeads_, 0, kLongText, 0)), 1);
      return plans_;
    }
    sym::Expr isStep = 0;
    int64_t stepRows = 0;
    if (!p_.rows.isConstant() && !ownKeys_) {
      const BandTiling step = tilingFor(sizes(leastHeads_, 1, kLongText, 64));
      stepRows = std::max(step.bandRows(), p_.group);
      isStep = flagOf(stepRows + 1 - p_.rows);
      add(step, isStep);
    }
    const int64_t manyHeads = leastHeads_ * (heads_.isConstant() ? 1 : kLargeBatch);
    const BandTiling tall = tilingFor(sizes(manyHeads, kLongText, kLongText, 1));
    const sym::Expr spareBands =
        heads_ * sym::ceilDiv(p_.rows, tall.bandRows()) - plan_.machine.gpu->multiprocessors * 2 / 3;
    const sym::Expr isTall = flagOf(sym::min(spareBands, p_.rows - std::max(stepRows, tall.bandRows() / 2)));
    add(tall, isTall);
    const BandSizes between =
        ownKeys_ ? sizes(leastHeads_, kShortText, kShortText, 1)
                 : sizes(leastHeads_, kShortText / 4, kLongText, p_.rows.isConstant() ? 64 : 16);
    add(tilingFor(between), 1 - isStep - isTall);
    return plans_;
  }

 private:
  /// The lengths serve only in place of symbolic ones.
  BandSizes sizes(int64_t heads, int64_t queries, int64_t keys, int64_t mostPieces) const {
    return {heads, p_.rows.constant().value_or(queries * p_.group),
            p_.op.keyCount().constant().value_or(keys), mostPieces};
  }

  BandTiling tilingFor(const BandSizes& sizes) {
    const std::vector<BandTiling> ranked = rankBandTilings(p_, sizes, plan_.machine);
    if (ranked.empty()) internalError("no tiling of attention fits the GPU");
    Decision decision{.key = fmt::format("attention {} {} by {} at {}x{}x{}", unitNameOf(ranked[0]),
                                         p_.op.queries->type.toString(), p_.op.values->type.toString(),
                                         sizes.heads, sizes.rows, sizes.keys),
                      .nodes = {origin_}};
    for (size_t i = 0; i < std::min(ranked.size(), kOfferedBandTilings); ++i)
      decision.candidates.push_back(ranked[i].name());
    return ranked[plan_.choices.pick(std::move(decision))];
  }

  void add(const BandTiling& tiling, const sym::Expr& applies) {
    if (applies == 0) return;
    const auto same = std::ranges::find(plans_, tiling.name(), [](const auto& p) { return p.tiling.name(); });
    if (same != plans_.end()) {
      same->applies += applies;
      return;
    }
    AttentionPlan& p = plans_.emplace_back(p_);
    p.tiling = tiling;
    p.applies = applies;
    p.pieces = piecesFor(tiling, heads_ * p.bands(), p.op.keyCount(), *plan_.machine.gpu);
    p.skips = skipsAt(p, tiling, p.op.queryCount(), p.op.keyCount());
  }

  Plan& plan_;
  const std::string& origin_;
  AttentionPlan p_;
  sym::Expr heads_;
  int64_t leastHeads_;
  /// The keys are as many as the queries.
  bool ownKeys_;
  std::vector<AttentionPlan> plans_;
};

}  // namespace

std::string AttentionPlan::toString() const {
  return fmt::format("{} as {} in tiles {}", describeSizes(), unitNameOf(tiling), tiling.name());
}

std::vector<AttentionPlan> planAttention(Plan& plan, const ir::Node& node) {
  return AttentionPlanner(plan, node).plans();
}

}  // namespace kiln::schedule::gpu
