#include "schedule/gpu/chain.h"

#include <algorithm>

#include "schedule/backend.h"
#include "schedule/estimate.h"
#include "schedule/gpu/team.h"
#include "schedule/gpu/tile.h"
#include "support/error.h"
#include "sym/bounds.h"

namespace kiln::schedule::gpu {
namespace {

constexpr int64_t kChainThreads = 256;
constexpr int64_t kBandRows = 16;
/// What the smallest tilings of the two products need.
constexpr int64_t kLeastTileBytes = 20 << 10;
constexpr int64_t kMostKeys = 1 << 16;

bool sameOrUnit(const sym::Expr& index, const sym::Expr& axis) {
  return index == axis || sym::extentOf(axis) == 1;
}

/// The contraction, if `indices` reach each [..., query, key] of `tensor` once. Only the query is left as a
/// row.
std::optional<Contraction> matchProduct(const Group& group, const ir::Value& tensor, bool reads) {
  const ir::Scalar reduction = group.anchorOrder ? soleReduction(group.body) : ir::Scalar();
  auto found = reduction ? matchContraction(group.axes, reduction) : std::nullopt;
  if (!found || !found->split.empty() || found->depth.size() != 1 || !found->left.guards.empty())
    return std::nullopt;
  if (reads && found->left.load->tensor != tensor) return std::nullopt;
  const sym::Exprs& indices = reads ? found->left.load->indices : group.position;
  sym::Exprs axes = group.axes;
  if (reads) std::ranges::replace(axes, found->column, found->depth[0]);
  const sym::Expr query = indices[indices.size() - 2];
  if (!coverOnce(indices, axes) || countOf(axes) != tensor->type.elementCount() ||
      indices.back() != (reads ? found->depth[0] : found->column) || std::erase(found->rows, query) == 0) {
    return std::nullopt;
  }
  found->batch.insert(found->batch.end(), found->rows.begin(), found->rows.end());
  found->rows = {query};
  return found;
}

size_t countLoads(const Group& group, const ir::Value& tensor) {
  size_t count = 0;
  visit(group.body, [&](const ir::Scalar& node) { count += node->tensor == tensor ? 1 : 0; });
  return count;
}

bool worksOnRows(const Group& group, const ir::Value& scores) {
  if (group.anchorOrder || group.position != group.axes || group.result->type.shape != scores->type.shape)
    return false;
  bool ownRow = true;
  visit(group.body, [&](const ir::Scalar& node) {
    if (node->tensor == scores)
      ownRow = ownRow &&
               std::equal(node->indices.begin(), node->indices.end() - 1, group.axes.begin(), sameOrUnit);
  });
  return ownRow && Rows::of(group).inner == sym::Exprs{group.axes.back()};
}

/// Leaves room for the most keys that there can be, and keeps rows aligned and in different banks.
int64_t pitchOf(const ir::Value& tensor) {
  const int64_t lanes = loop::kWideAccessBytes / byteSize(tensor->type.dtype);
  return roundUp(std::min(sym::rangeOf(tensor->type.shape.back()).highest, kMostKeys), 2 * lanes) + lanes;
}

int64_t bandBytes(const Chain& chain) {
  int64_t bytes = 0;
  for (const ir::Value& tensor : {chain.scores.result, chain.weights.result})
    bytes += roundUp(kBandRows * pitchOf(tensor) * byteSize(tensor->type.dtype), kCacheLineBytes);
  return bytes;
}

class ChainWriter {
 public:
  ChainWriter(Plan& plan, const Chain& chain)
      : plan_(plan),
        w_(plan),
        chain_(chain),
        band_{kBandRows, kChainThreads, plan.machine.gpu->blockSharedBytes - bandBytes(chain)} {}

  void write() {
    const ir::Shape& shape = chain_.scores.result->type.shape;
    sym::Exprs counts(shape.begin(), shape.end() - 1);
    counts.back() = sym::ceilDiv(counts.back(), kBandRows);
    position_ = sym::unflatten(w_.startTasks(sym::product(counts)), counts);
    for (size_t i = 0; i < counts.size(); ++i) position_[i] = w_.let("band", position_[i], counts[i]);
    position_.back() *= kBandRows;
    w_.startThreads(kChainThreads);
    keepBand(chain_.scores.result);
    keepBand(chain_.weights.result);

    const Product scores =
        Product::of(plan_, chain_.scores, *matchProduct(chain_.scores, chain_.scores.result, false));
    Product mixture =
        Product::of(plan_, chain_.mixture, *matchProduct(chain_.mixture, chain_.weights.result, true));
    mixture.left.contiguous = false;
    const Tiling first = tilingOf(scores);
    const Tiling second = tilingOf(mixture);
    memory_ = w_.reserveScratch(DType::U8, std::max(first.sharedBytes(), second.sharedBytes()));

    w_.awaitEarlier();
    writeProduct(scores, first, scores.group.position);
    writeWeights();
    writeProduct(mixture, second, mixture.left.factor.load->indices);

    std::vector<std::string> origins;
    for (const Group* group : {&chain_.scores, &chain_.weights, &chain_.mixture})
      origins.insert(origins.end(), group->origins.begin(), group->origins.end());
    w_.launch(fmt::format("chain {} in tiles {} and {}", scores.describe(), first.name(), second.name()),
              std::move(origins), flopsOf(chain_.scores) + flopsOf(chain_.weights) + flopsOf(chain_.mixture));
  }

 private:
  void keepBand(const ir::Value& tensor) {
    const int64_t pitch = pitchOf(tensor);
    sym::Exprs strides(tensor->type.shape.size() - 2, 0);
    strides.insert(strides.end(), {pitch, 1});
    plan_.layouts.set(tensor, {tensor, -position_.back() * pitch, strides});
    w_.addLocal(tensor, w_.reserveScratch(tensor->type.dtype, kBandRows * pitch));
  }

  Tiling tilingOf(const Product& product) {
    const auto tiling =
        chooseTiling(product.problem(), band_, *plan_.machine.gpu, plan_.choices, product.group.origins);
    if (!tiling) internalError("no tiling fits the band");
    return *tiling;
  }

  /// Gives the axes among the leading indices this block's values, and other batch axes their only one.
  Emitter scopeOf(const sym::Exprs& batch, const sym::Exprs& indices) {
    sym::Substitution values;
    for (const sym::Expr& axis : batch) values[axis] = 0;
    for (size_t i = 0; i + 1 < position_.size(); ++i) {
      if (indices[i] != 0) values[indices[i]] = position_[i];
    }
    return Emitter(w_).at(values);
  }

  void writeProduct(const Product& product, const Tiling& tiling, const sym::Exprs& indices) {
    w_.repeat("tile", sym::ceilDiv(countOf(product.right.lines), tiling.columns()),
              [&](const sym::Expr& tile) {
                writeTile(w_, product, tiling,
                          {.scope = scopeOf(product.batch, indices),
                           .firstRow = position_.back(),
                           .firstColumn = tile * tiling.columns(),
                           .memory = memory_});
                w_.barrier();
              });
  }

  void writeWeights() {
    const Group& group = chain_.weights;
    const Team team{.size = kChainThreads / kBandRows, .perBlock = kBandRows, .lanes = widestLanes(group)};
    const sym::Expr& query = group.axes[group.axes.size() - 2];
    const auto [row, valid] = clamp(w_, position_.back() + team.numberOf(w_.thread()), sym::extentOf(query));
    writeRow(w_, group, Rows::of(group), team, {scopeOf({}, group.axes).at(query, row), valid},
             /*awaits=*/false);
    w_.barrier();
  }

  Plan& plan_;
  KernelWriter w_;
  const Chain& chain_;
  Band band_;
  /// The block's leading indices, and its first query.
  sym::Exprs position_;
  loop::Value memory_;
};

}  // namespace

bool canFuse(const Plan& plan, const Chain& chain) {
  const ir::Value& scores = chain.scores.result;
  const ir::Value& weights = chain.weights.result;
  return scores->type.rank() >= 2 && scores->type.shape.back() != 0 && worksOnRows(chain.weights, scores) &&
         countLoads(chain.mixture, weights) == 1 && matchProduct(chain.scores, scores, false) &&
         matchProduct(chain.mixture, weights, true) &&
         bandBytes(chain) + kLeastTileBytes <= plan.machine.gpu->blockSharedBytes;
}

void scheduleChain(Plan& plan, const Chain& chain) { ChainWriter(plan, chain).write(); }

}  // namespace kiln::schedule::gpu
