#include "schedule/gpu/attention/band.h"

#include "schedule/estimate.h"
#include "schedule/gpu/attention/results.h"
#include "schedule/gpu/attention/softmax.h"
#include "schedule/gpu/attention/staging.h"

namespace kiln::schedule::gpu {
namespace {

using loop::Value;

/// Which work a block of threads has.
struct BandPlace {
  sym::Expr head;
  sym::Expr piece;
  sym::Expr pieces;
  sym::Expr firstRow;
  sym::Expr rowCount;

  sym::Expr lastRow() const { return firstRow + rowCount - 1; }
};

/// How many of the `size` positions from `first` on lie before `end`, given that the first does.
sym::Expr countBefore(KernelWriter& w, const sym::Expr& end, const sym::Expr& first, int64_t size) {
  return sym::mod(end, size) == 0 ? size : w.let("count", sym::min(end - first, size), size + 1);
}

/// The last bands go first, since causality leaves them the most work.
BandPlace startBands(KernelWriter& w, const AttentionPlan& p) {
  sym::Exprs counts{sym::product(p.heads), p.pieces, p.bands()};
  const sym::Expr task = w.startTasks(sym::product(counts));
  w.startThreads(p.tiling.threads());
  counts[1] = w.let("pieces", p.pieces - 1, p.tiling.mostPieces) + 1;
  sym::Exprs place = sym::unflatten(task, counts);
  place[2] = counts[2] - 1 - place[2];
  for (size_t i = 0; i < place.size(); ++i) place[i] = w.let("place", place[i], counts[i]);
  const sym::Expr firstRow = place[2] * p.tiling.bandRows();
  return {place[0], place[1], counts[1], firstRow, countBefore(w, p.rows, firstRow, p.tiling.bandRows())};
}

class BandWriter {
 public:
  BandWriter(KernelWriter& writer, const AttentionPlan& plan, BandPlace place)
      : w_(writer),
        p_(plan),
        t_(plan.tiling),
        place_(std::move(place)),
        head_(w_, p_, place_.head),
        blocks_(sym::ceilDiv(head_.keyCount(), t_.blockKeys())),
        memory_(w_.reserveScratch(DType::U8, t_.sharedBytes())),
        queries_(w_, head_, head_.ofQueries, head_.row, head_.keyFeature, t_.queries, t_.bandRows(),
                 take(t_.queries.bytesOf(t_.bandRows()))),
        keys_(w_, head_, head_.ofKeys, head_.key, head_.keyFeature, t_.keys, t_.blockKeys(),
              take(t_.keys.bytesOf(t_.blockKeys()))),
        values_(w_, head_, head_.ofValues, head_.key, head_.valueFeature, t_.values, t_.blockKeys(),
                take(t_.values.bytesOf(t_.blockKeys()))),
        tiles_(w_, t_, w_.bitcast(DType::F32, take(0))),
        softmax_(w_, p_, head_, tiles_, place_.firstRow, place_.lastRow()) {}

  void write(const ScoreBounds& bounds, const ir::Value& records) {
    queries_.start(place_.firstRow, place_.rowCount);
    if (bounds.magnitudes) {
      addShownBlocksFirst(bounds);
    } else {
      const sym::Expr each = w_.let("blocks", sym::ceilDiv(blocks_, place_.pieces), blocks_ + 1);
      const auto edge = [&](const sym::Expr& piece) {
        return w_.let("block", sym::min(piece * each, blocks_), blocks_ + 1);
      };
      addBlocks(p_.pieces == 1 ? BlockRange{0, blocks_}
                               : BlockRange{edge(place_.piece), edge(place_.piece + 1)});
    }
    // A band without keys has yet to await its queries.
    awaitAll();
    const Value slices = w_.bitcast(DType::F32, memory_);
    storeSlices(slices);
    w_.barrier();
    joinSlices(slices, records);
  }

 private:
  Value take(int64_t bytes) { return w_.offset(memory_, std::exchange(taken_, taken_ + bytes)); }

  void addShownBlocksFirst(const ScoreBounds& bounds) {
    BandSkipper skipper(w_, p_, head_, bounds, place_.firstRow, place_.lastRow(), blocks_);
    const auto& [begin, end] = skipper.shown();
    w_.repeatUntilBreak("part", 3, [&](const sym::Expr& part) {
      const auto choose = [&](const sym::Exprs& among) {
        Value chosen = w_.index(among[0]);
        for (int64_t i = 1; i < 3; ++i)
          chosen = w_.select(w_.allNonNegative({part - i}), w_.index(among[i]), chosen);
        return w_.let("block", chosen, blocks_ + 1);
      };
      addBlocks({choose({begin, 0, end}), choose({end, begin, blocks_})});
      const Value isAll = w_.allNonNegative({-begin, end - blocks_});
      const Value isEnough = skipper.isEnough(softmax_.leastHighest());
      w_.breakIf(isAll ? w_.apply(loop::Arithmetic::Or, {isAll, isEnough}) : isEnough);
    });
  }

  KeyBlock blockAt(const sym::Expr& number) {
    const sym::Expr first = number * t_.blockKeys();
    const sym::Expr count = countBefore(w_, head_.keyCount(), first, t_.blockKeys());
    return {first, count, head_.ofLengths ? countBefore(w_, p_.op.keyCount(), first, t_.blockKeys()) : count};
  }

  void fetchIf(const sym::Expr& condition, const LineStager& stager, const sym::Expr& number) {
    if (condition.isConstant() && condition.offset() < 0) return;
    w_.branch(w_.allNonNegative({condition}), [&] {
      const KeyBlock block = blockAt(number);
      stager.start(block.first, block.count);
    });
  }

  void awaitAll() {
    w_.commitCopies();
    w_.awaitCopies(0);
    w_.barrier();
  }

  /// All threads must have finished with the blocks before.
  void addBlocks(const BlockRange& range) {
    const auto& [begin, end] = range;
    fetchIf(end - 1 - begin, keys_, begin);
    fetchIf(end - 1 - begin, values_, begin);
    w_.repeat("block", begin, end, blocks_, [&](const sym::Expr& number) {
      const KeyBlock block = blockAt(number);
      softmax_.preload(block);
      awaitAll();
      fetchIf(number - 1 - begin, values_, number);
      softmax_.weigh(block, tiles_.multiply(queries_.memory(), keys_.memory()));
      awaitAll();
      fetchIf(end - 2 - number, keys_, number + 1);
      tiles_.mix(values_.memory());
    });
  }

  Value recordAt(Value slices, const sym::Expr& slice, const sym::Expr& row) {
    return w_.offset(slices, (slice * t_.bandRows() + row) * t_.recordPitch());
  }

  void storeSlices(Value slices) {
    for (int64_t row = 0; row < tiles_.rowCount(); ++row) {
      const Value record = recordAt(slices, tiles_.slice(), tiles_.rowAt(row));
      const auto statistics = softmax_.statisticsOf(row);
      tiles_.storeSums(row, record);
      w_.branch(w_.allNonNegative({-tiles_.member()}),
                [&] { storeStatistics(w_, p_, record, statistics.first, statistics.second); });
    }
  }

  /// Neighbouring threads take neighbouring vectors, so that the stores are contiguous.
  void joinSlices(Value slices, const ir::Value& records) {
    const int lanes = resultLanesOf(p_);
    const int64_t vectors = p_.valueFeatures / lanes;
    const int64_t most = t_.bandRows() * vectors;
    const sym::Expr rounds = sym::ceilDiv(place_.rowCount * vectors - w_.thread(), t_.threads());
    w_.repeat("round", rounds, [&](const sym::Expr& round) {
      const sym::Expr number = w_.let("vector", round * t_.threads() + w_.thread(), most);
      const sym::Expr feature = sym::mod(number, vectors) * lanes;
      std::vector<RowRecord> own;
      for (int64_t slice = 0; slice < t_.slices; ++slice)
        own.push_back(loadRecord(w_, p_, recordAt(slices, slice, sym::floorDiv(number, vectors)), feature));
      const RowRecord joined = joinRecords(w_, own, 1);
      const sym::Expr row = w_.let("row", place_.firstRow + sym::floorDiv(number, vectors), p_.rows);
      const auto finish = [&] { storeResults(w_, p_, head_, row, feature, joined); };
      if (!records) return finish();
      w_.branch(
          w_.allNonNegative({place_.pieces - 2}),
          [&] {
            const Value record = recordOf(w_, head_, records, place_.piece, row);
            w_.store(record, feature, joined.sums);
            w_.branch(w_.allNonNegative({-feature}),
                      [&] { storeStatistics(w_, p_, record, joined.highest, joined.total); });
          },
          finish);
    });
  }

  KernelWriter& w_;
  const AttentionPlan& p_;
  const BandTiling& t_;
  BandPlace place_;
  Head head_;
  sym::Expr blocks_;
  Value memory_;
  int64_t taken_ = 0;
  LineStager queries_;
  LineStager keys_;
  LineStager values_;
  WarpTiles tiles_;
  OnlineSoftmax softmax_;
};

}  // namespace

void launchBands(Plan& plan, const AttentionPlan& p, const ScoreBounds& bounds, const ir::Value& records,
                 const std::string& origin) {
  KernelWriter w(plan);
  BandPlace place = startBands(w, p);
  w.awaitEarlier();
  BandWriter(w, p, std::move(place)).write(bounds, records);
  w.launch(p.toString(), {origin}, p.flops());
}

}  // namespace kiln::schedule::gpu
