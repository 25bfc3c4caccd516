// One block's tile of a product. Chunks of both factors go round a ring of stages in shared memory.
//
//   fetch the first chunks of the weights          these need not wait for the launch before
//   await that launch, and fetch those of the data
//   for chunk in depth:
//     await the chunk; barrier                     which also says that all have left the stage before
//     start to fetch a later chunk into that one   by asynchronous copies, or into registers
//     for step in the slice's share of the chunk:
//       sums += rows x columns                     a thread's multiply-adds, or a warp's tensor cores
//     store what was fetched into registers
//   spill the sums over the stages; barrier
//   for round:
//     epilogue(a vector, summed over the slices)

#include "schedule/gpu/tile.h"

#include <algorithm>
#include <array>

#include "schedule/estimate.h"
#include "schedule/gpu/feed.h"
#include "schedule/gpu/space.h"
#include "schedule/gpu/sums.h"

namespace kiln::schedule::gpu {
namespace {

using loop::Value;

constexpr int64_t kPrefetchedBytes = 128;
/// The results that a thread works on side by side.
constexpr int64_t kRoundElements = 16;

/// Takes the sums from shared memory in vectors along the columns, so that stores are contiguous.
class Epilogue {
 public:
  Epilogue(KernelWriter& writer, const Product& product, const Tiling& tiling, const Tile& tile)
      : w_(writer),
        p_(product),
        t_(tiling),
        tile_(tile),
        lanes_(dividingLanes(dividingLanes(widestLanes(p_.group), countOf(p_.right.lines)), t_.columns())) {
    while (lanes_ > 1 && t_.rows() * t_.columns() < t_.threads() * lanes_) lanes_ /= 2;
    const int64_t steps = divideUp(t_.rows() * t_.columns() / lanes_, t_.threads());
    rounds_ = divideUp(steps, std::min<int64_t>(kRoundElements / lanes_, 4));
    stepsPerRound_ = divideUp(steps, rounds_);
    if (rounds_ == 1) locate(0);
  }

  /// If there is only one round, starts its loads so that they have arrived by the time that the sums have.
  void preload(bool constants) { gpu::preload(points_, p_.group.body, constants); }

  void write(Value sums) {
    w_.repeat("round", rounds_, [&](const sym::Expr& round) {
      if (rounds_ > 1) locate(round);
      for (size_t i = 0; i < points_.size(); ++i) {
        Value total = w_.load(sums, offsets_[i], lanes_);
        for (int64_t slice = 1; slice < t_.slices; ++slice)
          total = w_.add(total, w_.load(sums, offsets_[i] + slice * t_.rows() * t_.sumsPitch(), lanes_));
        points_[i].emitter.assume(p_.reduction, total);
      }
      finish(w_, p_.group, points_);
    });
  }

 private:
  void locate(const sym::Expr& round) {
    const int64_t perRow = t_.columns() / lanes_;
    for (int64_t step = 0; step < stepsPerRound_; ++step) {
      const Clamped vector =
          clamp(w_, (round * stepsPerRound_ + step) * t_.threads() + w_.thread(), t_.rows() * perRow);
      const sym::Expr down = sym::floorDiv(vector.position, perRow);
      const sym::Expr across = sym::mod(vector.position, perRow);
      const Clamped row = clamp(w_, tile_.firstRow + down, countOf(p_.left.lines));
      const Clamped column = clamp(w_, sym::floorDiv(tile_.firstColumn, lanes_) + across,
                                   sym::floorDiv(countOf(p_.right.lines), lanes_));
      const Value inTile = w_.both(vector.valid, row.valid);
      points_.push_back({tile_.scope.at(p_.left.lines, row.position)
                             .along(p_.right.lines, column.position * lanes_, lanes_, {}),
                         w_.both(inTile, column.valid)});
      // An overshooting thread takes the sums of the point that it repeats, which a lookup may rely on.
      offsets_.push_back((row.position - tile_.firstRow) * t_.sumsPitch() + column.position * lanes_ -
                         tile_.firstColumn);
    }
  }

  KernelWriter& w_;
  const Product& p_;
  const Tiling& t_;
  const Tile& tile_;
  int lanes_;
  int64_t rounds_ = 1;
  int64_t stepsPerRound_ = 1;
  std::vector<Point> points_;
  sym::Exprs offsets_;
};

class TileWriter {
 public:
  TileWriter(KernelWriter& writer, const Product& product, const Tiling& tiling, const Tile& tile)
      : w_(writer),
        p_(product),
        t_(tiling),
        tile_(tile),
        chunks_(sym::ceilDiv(sym::ceilDiv(countOf(p_.depth), t_.depth), t_.splits)),
        ahead_(chunks_ == t_.stages ? t_.stages : t_.stages - 1),
        memory_(w_.bitcast(p_.staged, tile.memory)),
        feeds_{Feed(w_, p_, p_.left, t_, tile.scope, tile.firstRow, t_.rows(), memory_),
               Feed(w_, p_, p_.right, t_, tile.scope, tile.firstColumn, t_.columns(),
                    w_.offset(memory_, t_.stages * t_.rows() * t_.pitch()))} {}

  void write() {
    Epilogue epilogue(w_, p_, t_, tile_);
    fillStages(/*constants=*/true);
    epilogue.preload(/*constants=*/true);
    if (tile_.awaits) {
      prefetchWeights();
      w_.awaitEarlier();
    }
    fillStages(/*constants=*/false);
    epilogue.preload(/*constants=*/false);

    Sums sums(w_, t_, p_.reduction.dtype());
    w_.repeat("chunk", chunks_, [&](const sym::Expr& chunk) { writeChunk(sums, chunk); });
    w_.awaitCopies(0);
    w_.barrier();
    const Value totals = w_.bitcast(p_.reduction.dtype(), tile_.memory);
    sums.spill(totals);
    w_.barrier();
    epilogue.write(totals);
  }

 private:
  /// The copies of constants join the first batch of the others.
  void fillStages(bool constants) {
    for (int64_t stage = 0; stage < ahead_; ++stage) {
      for (Feed& feed : feeds_) {
        if (feed.isConstant() == constants) feed.fetch(tile_.split * chunks_ + stage, stage);
      }
      for (Feed& feed : feeds_) {
        if (feed.isConstant() == constants) feed.deposit(stage);
      }
      if (!constants) w_.commitCopies();
    }
  }

  /// Has the first tile of each column bring the rest of its weights into the level 2 cache.
  void prefetchWeights() {
    if (!feeds_[1].isConstant() || !feeds_[1].isContiguous() || !chunks_.isConstant()) return;
    const int64_t stride = kPrefetchedBytes / byteSize(p_.staged);
    const int64_t perLine = (chunks_.offset() - ahead_) * t_.depth / stride;
    if (perLine == 0) return;
    const ir::Scalar& load = p_.right.factor.load;
    w_.branch(w_.allNonNegative({-tile_.firstRow}), [&] {
      w_.repeat("prefetch", divideUp(perLine * t_.columns(), t_.threads()), [&](const sym::Expr& step) {
        const sym::Expr number = step * t_.threads() + w_.thread();
        const sym::Expr column = tile_.firstColumn + sym::mod(number, t_.columns());
        const sym::Expr depth =
            (tile_.split * chunks_ + ahead_) * t_.depth + sym::floorDiv(number, t_.columns()) * stride;
        const Emitter point = tile_.scope.at(p_.right.lines, sym::min(column, countOf(p_.right.lines) - 1))
                                  .at(p_.depth, sym::min(depth, countOf(p_.depth) - 1));
        const auto [pointer, offset] = w_.addressOf(load->tensor, load->indices);
        w_.prefetch(pointer, point.resolve(offset), 2);
      });
    });
  }

  /// While one stage is multiplied, the one that was multiplied last is filled again.
  void writeChunk(Sums& sums, const sym::Expr& chunk) {
    w_.awaitCopies(ahead_ - 1);
    w_.barrier();
    const bool refills = chunks_ != ahead_;
    const sym::Expr free = w_.let("free", sym::mod(chunk + ahead_, t_.stages), t_.stages);
    if (refills) {
      const Clamped next = clamp(w_, chunk + ahead_, chunks_);
      for (Feed& feed : feeds_) {
        w_.branch(feed.isContiguous() ? next.valid : Value(),
                  [&] { feed.fetch(tile_.split * chunks_ + next.position, free); });
      }
    }
    w_.commitCopies();
    const sym::Expr full = w_.let("full", sym::mod(chunk, t_.stages), t_.stages);
    sums.add(feeds_[0].stage(full), feeds_[1].stage(full));
    if (refills) std::ranges::for_each(feeds_, [&](Feed& feed) { feed.deposit(free); });
  }

  KernelWriter& w_;
  const Product& p_;
  const Tiling& t_;
  const Tile& tile_;
  sym::Expr chunks_;
  /// How many chunks are fetched before the first is multiplied.
  int64_t ahead_;
  Value memory_;
  std::array<Feed, 2> feeds_;
};

}  // namespace

void writeTile(KernelWriter& writer, const Product& product, const Tiling& tiling, const Tile& tile) {
  TileWriter(writer, product, tiling, tile).write();
}

}  // namespace kiln::schedule::gpu
