// One task owns a block of rows, and one panel or all of them.
//
//   encode the block's rows               if the unit takes them from a copy, and no launch before this has
//   for panel in the task's panels:
//     for piece in depth:                 its weights stay in L2, and the next piece is prefetched
//       for tile in the block's rows:
//         for step in piece:              the unit's instruction, with the sums in registers
//         epilogue(tile)                  after the last piece

#include <algorithm>
#include <ranges>

#include "schedule/cpu/contraction_plan.h"
#include "schedule/cpu/encoded_product.h"
#include "schedule/cpu/encoded_weights.h"
#include "schedule/cpu/packing.h"
#include "schedule/cpu/piece_packer.h"
#include "schedule/cpu/schedules.h"
#include "schedule/cpu/size_classes.h"
#include "schedule/cpu/units/requantizing.h"
#include "schedule/estimate.h"

namespace kiln::schedule::cpu {
namespace {

using loop::Value;
using Kind = ir::ScalarNode::Kind;
using Rows = ContractionPlan::Rows;

/// A longer epilogue runs as a loop over the stored tile, and not once for each register.
constexpr int kMaxUnrolledEpilogue = 16;

bool isCheap(const ir::Scalar& body, const ir::Scalar& reduction) {
  int cost = 0;
  visit(body, [&](const ir::Scalar& node) {
    const bool branches = node->kind == Kind::When || node->kind == Kind::Bind;
    cost += branches || (node->kind == Kind::Apply && isTranscendental(node->op)) ? kMaxUnrolledEpilogue : 1;
  });
  visit(reduction,
        [&](const ir::Scalar& node) { cost -= node->kind == Kind::When ? kMaxUnrolledEpilogue : 1; });
  return cost <= kMaxUnrolledEpilogue;
}

/// An emitter at one row. Divisions to find the row's place are done here, once.
Emitter locateRow(KernelWriter& w, const Contraction& c, const sym::Expr& batch, const sym::Expr& position) {
  Emitter row = Emitter(w).at(c.batch, batch).at(c.rows, position);
  for (const sym::Expr& axis : rowsAreEven(w.layouts(), c) ? sym::Exprs() : c.rows)
    row = row.at(axis, w.let("at", row.resolve(axis), sym::extentOf(axis)));
  return row;
}

/// The same for neighbouring rows. Dividing by a symbolic size is slow, so each is counted on from the last.
std::vector<Emitter> locateRows(KernelWriter& w, const Contraction& c, const sym::Expr& batch,
                                const RowTiling& tiling, const RowTiling::Place& place) {
  // The outermost axis that moves, such as the rows of a band, is never a divisor.
  const auto outermost =
      std::ranges::find_if(c.rows, [](const sym::Expr& axis) { return sym::extentOf(axis) != 1; });
  const bool countsOn = outermost != c.rows.end() && !place.overhangs && !rowsAreEven(w.layouts(), c) &&
                        !countOf({outermost + 1, c.rows.end()}).isConstant();
  std::vector<Emitter> rows;
  for (int64_t i = 0; i < place.height; ++i) {
    if (i == 0 || !countsOn) {
      rows.push_back(locateRow(w, c, batch, tiling.row(place, i)));
      continue;
    }
    Emitter row = rows.back();
    Value carry = w.index(1);
    for (const sym::Expr& axis : std::views::reverse(c.rows)) {
      const sym::Expr& extent = sym::extentOf(axis);
      if (extent == 1) continue;
      const Value next = w.add(w.index(row.resolve(axis)), carry);
      const Value wraps = w.apply(loop::Arithmetic::Equal, {next, w.index(extent)});
      carry = w.cast(DType::I64, wraps);
      row = row.at(axis, w.let("at", axis == *outermost ? next : w.select(wraps, w.index(0), next), extent));
    }
    rows.push_back(std::move(row));
  }
  return rows;
}

/// Adds a launch that encodes every row, and gives the rows.
ir::Value launchRowEncoding(Plan& plan, const ContractionPlan& p, const std::string& origin) {
  const sym::Exprs extents{countOf(p.contraction.batch), countOf(p.contraction.rows)};
  const sym::Expr pitch = p.layout().rowPitch();
  ir::Value encoded = ir::makeValue({p.unit.term, {(sym::product(extents) + 2 * p.unit.tileRows) * pitch}});
  KernelWriter w(plan);
  forEachUnit(w, sym::product(extents), typical(p.depth.total()), [&](const sym::Expr& unit) {
    const sym::Exprs at = sym::unflatten(unit, extents);
    const Emitter row =
        locateRow(w, p.contraction, w.let("batch", at[0], extents[0]), w.let("row", at[1], extents[1]));
    const Value to = w.offset(w.addressOf(encoded, sym::Exprs{0}).pointer, unit * pitch);
    encodeRow(w, p.layout(), p.contraction.left, p.source, row, to);
  });
  w.launch(fmt::format("rows as {} [{}, {}]", p.unit.name, sym::product(extents), p.depth.total()), {origin},
           0);
  return encoded;
}

class TiledContraction {
 public:
  TiledContraction(KernelWriter& writer, const Group& group, const ContractionPlan& plan)
      : w_(writer),
        group_(group),
        p_(plan),
        c_(plan.contraction),
        depth_(plan.depth),
        tiling_(plan.tiling),
        reduction_(soleReduction(group.body)),
        totals_(totalsUnit(p_.unit)),
        rows_(countOf(c_.rows)),
        columns_(sym::extentOf(c_.column)),
        left_(w_.addressOf(c_.left.load->tensor, c_.left.load->indices)) {
    provideRight();
    provideLeft();
    partial_ = w_.reserveScratch(
        totals_.sum,
        std::max(tiling_.rowCapacity(), (tiling_.tilesPerBlock() + 1) * storedRows()) * p_.shape.width());
  }

  void write() {
    const sym::Expr panels = sym::ceilDiv(columns_, p_.shape.width());
    const bool takesAllPanels = p_.rows == Rows::EncodedInTask;
    const sym::Exprs extents{countOf(c_.batch), tiling_.blocks(), takesAllPanels ? 1 : panels};
    const int64_t work = typical(depth_.total()) * tiling_.tilesPerBlock() * p_.shape.rows * p_.shape.vectors;
    const auto writeAnyPanel = [&](const sym::Expr& which) {
      withPanelShape(w_, which, columns_, p_.shape,
                     [&](const sym::Expr& panel, TileShape shape) { writePanel(panel, shape); });
    };
    // Each share would pack the right factor again.
    const int64_t shares =
        packer_ ? 1
                : sharesFor(w_, sym::product(extents), work * (takesAllPanels ? typical(panels) : 1),
                            tiling_.mostShares());
    forEachUnit(w_, sym::product(extents), shares > 1 ? INT32_MAX : work, [&](const sym::Expr& unit) {
      const sym::Exprs position = sym::unflatten(unit, extents);
      batch_ = w_.let("batch", position[0], extents[0]);
      block_ = w_.let("block", position[1], extents[1]);
      tiles_ = tiling_.spanOf(w_, block_, shares);
      if (takesAllPanels) {
        encodeBlock();
        w_.repeat("panel", panels, writeAnyPanel);
      } else {
        writeAnyPanel(w_.let("panel", position[2], panels));
      }
    });
  }

 private:
  void provideRight() {
    ir::Scalar right = c_.right.whole;
    if (p_.encodedWeights) {
      const Weights panels{*p_.encodedWeights, p_.shape.width(), p_.shape.lanes, 1};
      weights_ = w_.addWeights(panels);
      const auto flat = [](const sym::Exprs& axes) { return sym::flatten(axes, sym::extentsOf(axes)); };
      right =
          decodeWeight(w_.plan(), p_.layout(), panels, flat(c_.batch), flat(p_.source.order()), c_.column);
    } else if (p_.isPrepacked) {
      weights_ = packRight(w_, c_, depth_.order(), p_.shape, group_.origins.front());
    } else {
      packer_.emplace(w_, c_, depth_, p_.shape, p_.unit.encoding ? 1 : p_.unit.termsPerWord);
      if (p_.unit.encoding)
        encodedPiece_ = w_.reserveScratch(p_.unit.word, p_.panelRowsPerPiece() * p_.shape.width());
    }
    if (p_.unit.encoding) floatSum_ = reduce(loop::Arithmetic::Add, c_.depth, c_.left.whole * right);
  }

  void provideLeft() {
    if (p_.rows == Rows::EncodedInTask) {
      encodedRows_ =
          w_.reserveScratch(p_.unit.term, (tiling_.blockRows() + storedRows()) * p_.layout().rowPitch());
    } else if (p_.rows == Rows::EncodedFirst) {
      const ir::Value encoded = launchRowEncoding(w_.plan(), p_, group_.origins.front());
      encodedRows_ = w_.addressOf(encoded, sym::Exprs{0}).pointer;
    } else if (!c_.left.guards.empty()) {
      zeros_ = addZeros(w_, left_.pointer.type.dtype,
                        depth_.stretch * depth_.stride.offset() + p_.unit.termsPerWord);
    }
  }

  Emitter inBatch() { return Emitter(w_).at(c_.batch, batch_); }

  Value encodedRow(const sym::Expr& row) {
    const sym::Expr first = p_.rows == Rows::EncodedInTask ? tiling_.firstRow(block_) : -batch_ * rows_;
    return w_.offset(encodedRows_, (row - first) * p_.layout().rowPitch());
  }

  void encodeBlock() {
    w_.repeat("row", tiling_.rowOfTile(tiles_.first), tiling_.rowOfTile(tiles_.end), rows_,
              [&](const sym::Expr& row) {
                encodeRow(w_, p_.layout(), c_.left, p_.source, locateRow(w_, c_, batch_, row),
                          encodedRow(row));
              });
  }

  void writePanel(const sym::Expr& panel, TileShape shape) {
    panel_ = panel;
    if (!rows_.isConstant()) {
      const int64_t most = divideUp(prefetchedWidth(shape), fewestTiles());
      const sym::Expr even = sym::ceilDiv(prefetchedWidth(shape), sym::max(tiles_.end - tiles_.first, 1));
      pace_ = typical(rows_) == 1 ? most : w_.let("pace", sym::min(even, most), most + 1);
    }
    w_.repeat("piece", depth_.pieces(), [&](const sym::Expr& piece) {
      piece_ = piece;
      const Value weights = packer_ ? packPiece(shape) : findPiece(shape);
      tiling_.forEachTile(w_, tiles_, [&](const RowTiling::Place& place) {
        const TileShape tile{place.height, shape.vectors, shape.lanes};
        storedRows() > 0 ? writeTileInMemory(place, tile, weights) : writeTile(place, tile, weights);
      });
    });
  }

  Value packPiece(TileShape shape) {
    next_ = packer_->sourceAfter(inBatch(), panel_, piece_);
    const Value packed = packer_->pack(inBatch(), panel_, piece_, shape);
    if (!encodedPiece_) return packed;
    encodePiece(w_, p_.layout(), piece_, shape, packed, encodedPiece_);
    return encodedPiece_;
  }

  /// The next piece of packed weights lies right after this one.
  Value findPiece(TileShape shape) {
    const sym::Expr paddedColumns = sym::ceilDiv(columns_, shape.lanes) * shape.lanes;
    const Value weights =
        w_.offset(weights_, p_.panelRows() * (batch_ * paddedColumns + panel_ * p_.shape.width()) +
                                p_.panelRowOf(piece_ * depth_.stepsPerPiece) * shape.width());
    const int64_t bytes = typical(countOf(c_.batch) * p_.panelRows() * columns_) * byteSize(p_.unit.word);
    next_ = {bytes > w_.machine().level1Bytes ? w_.offset(weights, p_.panelRowsPerPiece() * shape.width())
                                              : Value()};
    return weights;
  }

  void writeTile(const RowTiling::Place& place, TileShape shape, Value weights) {
    const bool inPieces = depth_.pieces() != 1;
    const Value partial =
        w_.offset(partial_, inPieces ? (place.start - tiling_.firstRow(block_)) * shape.width() : 0);
    Tile tile(w_, totals_, shape);
    if (p_.unit.encoding) {
      std::vector<Value> rows;
      for (int64_t i = 0; i < place.height; ++i) rows.push_back(encodedRow(tiling_.row(place, i)));
      encodedProduct(place, shape, weights, partial).intoRegisters(w_, rows, tile);
    } else {
      accumulate(tile, place, shape, weights);
    }
    // Each piece starts from zero, so that its terms are not rounded against the total of a long depth.
    if (inPieces && !p_.unit.isScaled())
      w_.branch(w_.allNonNegative({piece_ - 1}), [&] { tile.add(partial); });

    const Value isLast = isLastPiece();
    if (p_.unit.encoding) {
      w_.rarely(w_.both(isLast, mayNotBeFinite(w_, shape, std::bind_front(&Tile::sum, &tile))), [&] {
        tile.store(partial);
        repair(place, shape, partial);
        tile.load(partial);
      });
    }
    if (columns_.isConstant() && !place.overhangs && isCheap(group_.body, reduction_) && storesVectors()) {
      const auto finishRows = [&] {
        for (int64_t i = 0; i < shape.rows; ++i)
          finishRow(place.start + i, shape, [&](int64_t v) { return tile.sum(i, v); });
      };
      w_.branch(isLast, finishRows, [&] { tile.store(partial); });
      return;
    }
    tile.store(partial);
    w_.branch(isLast, [&] { finishStored(place, shape, partial); });
  }

  /// For a unit of tile registers. Each tile has a place of its own for its sums, since it writes past its
  /// rows.
  void writeTileInMemory(const RowTiling::Place& place, TileShape shape, Value weights) {
    const Value sums =
        w_.offset(partial_, depth_.pieces() == 1 ? 0 : place.tile * storedRows() * shape.width());
    encodedProduct(place, shape, weights, sums).intoMemory(w_, encodedRow(place.start));
    w_.branch(isLastPiece(), [&] {
      const auto sumAt = [&](int64_t row, int64_t v) {
        return w_.load(sums, sym::min(row, heightOf(place) - 1) * shape.width() + v * shape.lanes,
                       shape.lanes);
      };
      if (p_.unit.encoding) w_.rarely(mayNotBeFinite(w_, shape, sumAt), [&] { repair(place, shape, sums); });
      finishStored(place, shape, sums);
    });
  }

  void finishStored(const RowTiling::Place& place, TileShape shape, Value sums) {
    w_.repeat("row", heightOf(place), [&](const sym::Expr& i) {
      finishRow(place.start + i, shape,
                [&](int64_t v) { return w_.load(sums, i * shape.width() + v * shape.lanes, shape.lanes); });
    });
  }

  Value isLastPiece() { return w_.allNonNegative({piece_ + 1 - depth_.pieces()}); }
  int64_t storedRows() const { return 2 * p_.unit.tileRows; }

  sym::Expr heightOf(const RowTiling::Place& place) const {
    return place.overhangs ? sym::min(place.height, rows_ - place.start) : place.height;
  }

  void accumulate(Tile& tile, const RowTiling::Place& place, TileShape shape, Value weights) {
    sym::Substitution start;
    for (const sym::Expr& axis : c_.depth) start[axis] = 0;
    const sym::Expr rowPart = sym::substitute(left_.offset, start);
    const std::vector<Emitter> rows = locateRows(w_, c_, batch_, tiling_, place);
    std::vector<Value> bases;
    for (const Emitter& row : rows) bases.push_back(w_.offset(left_.pointer, row.resolve(rowPart)));

    forEachStep(w_, depth_, piece_, [&](const sym::Expr& step) {
      std::vector<Value> pointers;
      for (size_t i = 0; i < rows.size(); ++i) {
        const Emitter tap =
            rows[i].at(depth_.taps, depth_.tapOf(step)).at(depth_.run.axes, depth_.startOf(step));
        const Value pointer = w_.offset(bases[i], tap.resolve(left_.offset - rowPart));
        // A row of zeros in place of a branch keeps borders out of the inner loop.
        const Value inside = w_.allNonNegative(tap.resolve(c_.left.guards));
        pointers.push_back(inside ? w_.select(inside, pointer, zeros_) : pointer);
      }
      const sym::Expr panelRow = p_.panelRowOf(step) - p_.panelRowOf(piece_ * depth_.stepsPerPiece);
      tile.accumulate(pointers, depth_.stride, w_.offset(weights, panelRow * shape.width()),
                      depth_.lengthOf(step), prefetchFor(place, shape, panelRow));
    });
  }

  EncodedProduct encodedProduct(const RowTiling::Place& place, TileShape shape, Value weights,
                                Value partial) const {
    const auto prefetchAt = [=, this](const sym::Expr& step) {
      return prefetchFor(place, shape, p_.layout().rowInPiece(step, piece_));
    };
    return {p_.layout(), shape, piece_, weights, partial, prefetchAt};
  }

  /// Computes again, in float32, each sum of the stored tile that is not finite.
  void repair(const RowTiling::Place& place, TileShape shape, Value sums) {
    const sym::Expr firstColumn = panel_ * p_.shape.width();
    const sym::Expr vectors = sym::min(shape.vectors, sym::ceilDiv(columns_ - firstColumn, shape.lanes));
    w_.repeat("row", heightOf(place), [&](const sym::Expr& i) {
      w_.repeat("vector", 0, vectors, shape.vectors, [&](const sym::Expr& v) {
        const sym::Expr at = i * shape.width() + v * shape.lanes;
        const Value sum = w_.load(sums, at, shape.lanes);
        const Value isLost = isNotFinite(w_, sum);
        w_.branch(w_.any(isLost), [&] {
          const sym::Expr start = firstColumn + v * shape.lanes;
          Emitter vector =
              locateRow(w_, c_, batch_, place.start + i)
                  .along({c_.column}, start, shape.lanes, w_.firstLanes(shape.lanes, columns_ - start));
          w_.store(sums, at, w_.select(isLost, vector.emit(floatSum_), sum));
        });
      });
    });
  }

  /// Each tile of the block fetches its share of the next piece. `panelRow` counts from this piece's start.
  Prefetch prefetchFor(const RowTiling::Place& place, TileShape shape, const sym::Expr& panelRow) const {
    if (!next_.pointer) return {};
    Prefetch share = next_;
    share.perStep = divideUp(prefetchedWidth(shape), fewestTiles());
    if (!rows_.isConstant()) share.pace = pace_;
    share.first = ((place.tile + tiles_.blockStart - tiles_.first) * p_.panelRowsPerPiece() + panelRow) *
                  share.pace.value_or(share.perStep);
    return share;
  }

  /// A piece that is encoded here comes from floats.
  int64_t prefetchedWidth(TileShape shape) const {
    return encodedPiece_ ? shape.width() * byteSize(DType::F32) / p_.unit.bytesPerFactor() : shape.width();
  }

  /// Enough prefetches are written for a block of this many tiles.
  int64_t fewestTiles() const {
    const int64_t rows = rows_.constant().value_or(std::min(typical(rows_), kManyRows));
    return std::clamp<int64_t>(rows / p_.shape.rows, 1, tiling_.tilesPerBlock());
  }

  bool storesVectors() {
    const int lanes = p_.shape.lanes;
    const sym::Expr vector = sym::index("vector", sym::ceilDiv(columns_, lanes));
    const sym::Expr lane = sym::index("lane", lanes);
    const sym::Expr offset = sym::substitute(w_.layouts()[group_.result].offsetOf(group_.position), c_.split);
    return sym::strideOf(sym::substitute(offset, {{c_.column, vector * lanes + lane}}), lane) == sym::Expr(1);
  }

  void finishRow(const sym::Expr& row, TileShape shape, const std::function<Value(int64_t)>& sumOf) {
    const Emitter point = inBatch().at(c_.rows, row);
    forEachColumnVector(w_, c_, point, panel_ * p_.shape.width(), shape, [&](int64_t v, Emitter vector) {
      vector.assume(reduction_, sumOf(v));
      if (p_.unit.sum == DType::I32 && !p_.unit.encoding) requantizeQuickly(w_, vector, group_.body);
      vector.store(group_.result, group_.position, vector.emit(group_.body));
    });
  }

  KernelWriter& w_;
  const Group& group_;
  const ContractionPlan& p_;
  const Contraction& c_;
  const Depth& depth_;
  const RowTiling& tiling_;
  ir::Scalar reduction_;
  /// The unit of the tile that the epilogue reads.
  ProductUnit totals_;
  sym::Expr rows_;
  sym::Expr columns_;
  KernelWriter::Address left_;

  /// Packed weights, or else what packs the right factor.
  Value weights_;
  std::optional<PiecePacker> packer_;
  Value zeros_;
  Value partial_;

  Value encodedRows_;

  /// For a unit that rounds its factors.
  Value encodedPiece_;
  ir::Scalar floatSum_;

  /// The loops being written.
  sym::Expr batch_;
  sym::Expr block_;
  RowTiling::Span tiles_;
  sym::Expr panel_;
  sym::Expr piece_;
  Prefetch next_;
  sym::Expr pace_;
};

}  // namespace

std::string writeContraction(KernelWriter& writer, const Group& group, const Contraction& contraction) {
  const ContractionPlan plan = planContraction(writer.plan(), group, contraction, !writer.hasTasks());
  TiledContraction(writer, group, plan).write();
  writer.addNote(plan.explain());
  writer.noteRate(plan.unit.rate);
  return plan.toString();
}

}  // namespace kiln::schedule::cpu
