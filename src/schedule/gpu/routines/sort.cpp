// A merge sort. A run keeps only as many items as the result has, so a top-k soon has little left to merge.
//
//   a block for each tile of a row, or for several short rows:
//     stage keys and positions in shared memory
//     for level: merge runs by fours                 from one half of shared memory to the other
//   while a row has several runs:
//     a launch merges up to 16 at a time             with a thread for each item

#include <algorithm>
#include <array>
#include <bit>

#include "schedule/estimate.h"
#include "schedule/gpu/routines/merge.h"

namespace kiln::schedule::gpu {
namespace {

/// Both halves fit the shared memory of any GPU, with keys of 64 bits.
constexpr int64_t kTileItems = 1024;
/// Where the length is symbolic, rows up to this long are a size class of their own, and share a block.
constexpr int64_t kShortRowItems = 64;
constexpr int64_t kTileWays = 4;
constexpr int64_t kMergeThreads = 256;
/// Up to this length, the slots of all the runs of a group are numbered in 32 bits, even of those that are
/// past the end.
constexpr int64_t kMostNarrowItems = int64_t{1} << 26;

/// More runs at a time save launches, but cost more searches for each item.
struct WaysForItems {
  int64_t ways;
  int64_t itemsPerMultiprocessor;
};
constexpr std::array kMergeWays{WaysForItems{16, 256}, WaysForItems{8, 16384},
                                WaysForItems{4, sym::kMaxSize}};
constexpr int64_t kWaysForAnyLength = 8;

int64_t bitsOf(int64_t number) { return std::bit_width(static_cast<uint64_t>(number)); }

/// What the runs of `elements` take, when each is cut from `span` to `pitch`.
sym::Expr slotsOf(const sym::Expr& elements, int64_t span, const sym::Expr& pitch) {
  return sym::floorDiv(elements, span) * pitch + sym::min(sym::mod(elements, span), pitch);
}

int64_t launchesToMerge(int64_t runs, int64_t ways) {
  return runs <= 1 ? 0 : 1 + launchesToMerge(divideUp(runs, ways), ways);
}

class Sorter {
 public:
  Sorter(Plan& plan, const ir::Node& node, const ops::Ranking& ranking, ir::Value positions, ir::Value keys)
      : plan_(plan),
        node_(node),
        ranking_(ranking),
        axes_(sortByStride(ranking.rows, probe(ranking.key, plan.layouts))),
        rows_(countOf(axes_)),
        total_(sym::extentOf(ranking.item)),
        count_(sym::extentOf(ranking.rank)),
        positions_(std::move(positions)),
        keys_(std::move(keys)) {}

  void launch() {
    const bool rowsAreFew = mostOf(rows_) <= plan_.machine.gpu->multiprocessors;
    const int64_t shortest = total_.isConstant() || rowsAreFew ? 0 : kShortRowItems;
    launchWhere(plan_, sym::min(sym::min(rows_, total_), count_) - 1, [&] {
      if (shortest > 0) launchWhere(plan_, shortest - total_, [&] { launchTiles(shortest, nullptr); });
      launchWhere(plan_, sym::min(total_ - shortest - 1, kTileItems - total_),
                  [&] { launchTiles(kTileItems, nullptr); });
      launchWhere(plan_, total_ - kTileItems - 1, [&] { launchLong(); });
    });
  }

 private:
  /// Runs in global memory: [rows, slots].
  struct Stored {
    ir::Value keys;
    ir::Value positions;
  };

  Stored reserve() {
    const ir::Shape shape{rows_, slotsOf(total_, kTileItems, sym::min(count_, kTileItems))};
    const DType numbers = mostOf(total_) <= kMostNarrowItems ? DType::I32 : DType::I64;
    ir::Value keys = plan_.layouts.temporary({ranking_.key.dtype(), shape}, rowMajorOrder(2));
    return {std::move(keys), plan_.layouts.temporary({numbers, shape}, rowMajorOrder(2))};
  }

  /// The fewest that need no more launches.
  int64_t chooseWays() const {
    if (!total_.isConstant()) return kWaysForAnyLength;
    const int64_t tiles = divideUp(total_.offset(), kTileItems);
    const int64_t items = leastCountOf(axes_) * tiles * std::min(mostOf(count_), kTileItems);
    int64_t ways = std::ranges::find_if(kMergeWays, [&](const WaysForItems& limit) {
                     return items / plan_.machine.gpu->multiprocessors <= limit.itemsPerMultiprocessor;
                   })->ways;
    while (ways > 2 && launchesToMerge(tiles, ways - 1) == launchesToMerge(tiles, ways)) --ways;
    return ways;
  }

  void launchLong() {
    Stored from = reserve();
    Stored to = reserve();
    launchTiles(kTileItems, &from);
    const int64_t ways = chooseWays();
    for (int64_t span = kTileItems; span < mostOf(total_); span *= ways) {
      launchWhere(plan_, total_ - span * ways - 1, [&] { launchMerge(span, ways, from, &to); });
      launchWhere(plan_, sym::min(total_ - span - 1, span * ways - total_),
                  [&] { launchMerge(span, ways, from, nullptr); });
      std::swap(from, to);
    }
  }

  static Items rowOf(KernelWriter& w, const Stored& stored, const sym::Expr& row) {
    const auto start = [&](const ir::Value& tensor) {
      const auto [pointer, offset] = w.addressOf(tensor, sym::Exprs{row, 0});
      return w.offset(pointer, offset);
    };
    return {start(stored.keys), start(stored.positions)};
  }

  void storeResult(KernelWriter& w, const sym::Expr& row, const sym::Expr& rank, const Item& item) const {
    Emitter point = pointAt(w, axes_, row).at(ranking_.rank, rank);
    point.store(positions_, ranking_.place, w.cast(DType::I64, item.position));
    if (keys_) point.store(keys_, ranking_.place, item.key);
  }

  /// One of the tiles of a block.
  struct Tile {
    sym::Expr row;
    sym::Expr number;
    sym::Expr elements;
    /// Its first slot in shared memory.
    sym::Expr base;
  };

  /// Without `to`, a row is one tile, and this is the only launch.
  void launchTiles(int64_t longest, const Stored* to) {
    const int64_t length = std::min(longest, mostOf(total_));
    const int64_t threads = length > kMergeThreads ? plan_.machine.gpu->blockThreads : kMergeThreads;
    const int64_t perBlock =
        std::min(std::max<int64_t>(threads / length, 1), to != nullptr ? 1 : mostOf(rows_));
    const sym::Exprs counts{rows_, to != nullptr ? sym::ceilDiv(total_, length) : 1};
    KernelWriter w(plan_);
    const sym::Expr task = w.startTasks(sym::ceilDiv(sym::product(counts), perBlock));
    const sym::Expr thread = w.startThreads(threads);
    const auto reserveHalf = [&] {
      return Items{w.reserveScratch(ranking_.key.dtype(), perBlock * length),
                   w.reserveScratch(DType::I32, perBlock * length)};
    };
    std::array halves{reserveHalf(), reserveHalf()};
    const sym::Expr count = w.let("count", sym::min(count_, length), length + 1);
    const auto forEachSlot = [&](int64_t slots,
                                 const std::function<void(const Tile&, const sym::Expr&)>& body) {
      w.repeat("round", divideUp(perBlock * slots, threads), [&](const sym::Expr& round) {
        const Clamped slot = clamp(w, round * threads + thread, perBlock * slots);
        const sym::Expr within = sym::floorDiv(slot.position, slots);
        const Clamped tile = clamp(w, task * perBlock + within, sym::product(counts));
        const sym::Exprs digits = sym::unflatten(tile.position, counts);
        const sym::Expr elements =
            w.let("elements", sym::min(total_ - digits[1] * length, length), length + 1);
        w.branch(w.both(slot.valid, tile.valid), [&] {
          body({digits[0], digits[1], elements, within * length}, sym::mod(slot.position, slots));
        });
      });
    };

    w.awaitEarlier();
    forEachSlot(length, [&](const Tile& tile, const sym::Expr& slot) {
      w.branch(w.allNonNegative({tile.elements - 1 - slot}), [&] {
        Emitter point = pointAt(w, axes_, tile.row).at(ranking_.item, tile.number * length + slot);
        halves[0].store(w, tile.base + slot, {point.emit(ranking_.key), w.index(slot)});
      });
    });
    for (int64_t span = 1; span == 1 || span < length; span *= kTileWays) {
      const int64_t ways = std::min(kTileWays, divideUp(length, span));
      const int64_t pitch = std::min(span, mostOf(count_));
      w.barrier();
      forEachSlot(slotsOf(length, span, pitch).offset(), [&](const Tile& tile, const sym::Expr& slot) {
        const Items items{w.offset(halves[0].keys, tile.base), w.offset(halves[0].positions, tile.base)};
        const Runs runs{items, tile.number * length,   tile.elements, span,
                        pitch, sym::min(count, pitch), bitsOf(pitch)};
        const sym::Expr run = sym::floorDiv(slot, pitch);
        mergeItem(
            w, ranking_, runs, ways, run, sym::mod(slot, pitch), count,
            [&](const sym::Expr& place, const Item& item) {
              if (span * ways < length) {
                halves[1].store(
                    w, tile.base + sym::floorDiv(run, ways) * std::min(span * ways, mostOf(count_)) + place,
                    item);
              } else if (to != nullptr) {
                const loop::Value position = w.add(w.cast(DType::I64, item.position), w.index(runs.start));
                rowOf(w, *to, tile.row).store(w, tile.number * count + place, {item.key, position});
              } else {
                storeResult(w, tile.row, place, item);
              }
            });
      });
      std::swap(halves[0], halves[1]);
    }
    launchFor(w, node_, fmt::format("sort of {} of {}", to != nullptr ? "tiles" : "rows", length));
  }

  /// A block takes the same stretch of each run of a group, whose items end up close together. Without `to`,
  /// the group is the whole row.
  void launchMerge(int64_t span, int64_t ways, const Stored& from, const Stored* to) {
    const int64_t perRun = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(kMergeThreads / ways)));
    KernelWriter w(plan_);
    const auto parameter = [&](std::string name, const sym::Expr& value, const sym::Expr& most) {
      return w.addParameter(std::move(name), value, {1, mostOf(most)});
    };
    const sym::Expr pitch = parameter("pitch", sym::min(count_, span), count_);
    const sym::Expr count = parameter("count", sym::min(count_, span * ways), count_);
    const sym::Expr groups = to != nullptr ? parameter("groups", sym::ceilDiv(total_, span * ways),
                                                       sym::ceilDiv(total_, kTileItems))
                                           : 1;
    const sym::Exprs counts{rows_, groups, sym::ceilDiv(pitch, perRun)};
    const sym::Exprs digits = sym::unflatten(w.startTasks(sym::product(counts)), counts);
    const sym::Expr thread = w.startThreads(perRun * ways);
    const sym::Expr row = w.let("row", digits[0], rows_);
    const sym::Expr group = w.let("group", digits[1], groups);
    const sym::Expr index = w.let("stretch", digits[2], counts[2]) * perRun + sym::mod(thread, perRun);
    const Runs runs{rowOf(w, from, row),
                    0,
                    total_,
                    parameter("span", span, total_),
                    pitch,
                    pitch,
                    parameter("bits", bitsOf(std::min(span, mostOf(count_))), bitsOf(sym::kMaxSize))};
    w.awaitEarlier();
    mergeItem(w, ranking_, runs, ways, group * ways + sym::floorDiv(thread, perRun), index, count,
              [&](const sym::Expr& place, const Item& item) {
                to != nullptr ? rowOf(w, *to, row).store(w, group * count + place, item)
                              : storeResult(w, row, place, item);
              });
    launchFor(w, node_, fmt::format("{}merge of {} runs", to != nullptr ? "" : "last ", ways));
  }

  Plan& plan_;
  const ir::Node& node_;
  const ops::Ranking& ranking_;
  sym::Exprs axes_;
  sym::Expr rows_;
  sym::Expr total_;
  sym::Expr count_;
  ir::Value positions_;
  ir::Value keys_;
};

}  // namespace

void launchSort(Plan& plan, const ir::Node& node, const ops::Ranking& ranking, const ir::Value& positions,
                const ir::Value& keys) {
  Sorter(plan, node, ranking, positions, keys).launch();
}

}  // namespace kiln::schedule::gpu
