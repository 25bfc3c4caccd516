#include <algorithm>

#include "schedule/cpu/bytes.h"
#include "schedule/cpu/depth.h"
#include "schedule/cpu/packing.h"
#include "schedule/cpu/piece_packer.h"
#include "schedule/cpu/schedules.h"
#include "schedule/cpu/tile.h"
#include "schedule/derived.h"
#include "schedule/emitter.h"
#include "schedule/estimate.h"

namespace kiln::schedule::cpu {
namespace {

using loop::Value;
using Kind = ir::ScalarNode::Kind;

/// Rows in a block when each block reads the weights again from beyond the level 2 cache.
constexpr int64_t kStreamingBlockRows = 256;
/// Work is cut into at least this many tasks, if each then still has this many multiply-adds.
constexpr int64_t kWantedTasks = 8;
constexpr int64_t kMinTaskWork = 1 << 16;
/// A longer epilogue runs as a loop over the stored tile, and not once for each register.
constexpr int kMaxUnrolledEpilogue = 16;
constexpr size_t kTunedShapes = 3;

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

/// What the cost model chooses, and tuning may overrule.
struct Blocking {
  TileShape shape;
  int64_t pieceBytes = 0;
  int64_t blockRows = 0;

  std::string toString() const {
    return fmt::format("tile {}x{} piece {} block {}", shape.rows, shape.width(), pieceBytes, blockRows);
  }
};

class TiledContraction {
 public:
  TiledContraction(KernelWriter& writer, const Group& group, const Contraction& contraction)
      : w_(writer),
        group_(group),
        c_(contraction),
        reduction_(soleReduction(group.body)),
        dtype_(reduction_.dtype()),
        rows_(countOf(c_.rows)),
        columns_(sym::extentOf(c_.column)),
        left_(w_.addressOf(c_.left.load->tensor, c_.left.load->indices)),
        depth_(orderDepth(c_, left_.offset)),
        blocking_(chooseBlocking()),
        shape_(blocking_.shape),
        panels_(sym::ceilDiv(columns_, shape_.width())),
        tiling_(rows_, shape_, blocking_.blockRows, minBlocks()) {
    sym::Exprs order = depth_.taps;
    order.insert(order.end(), depth_.run.axes.begin(), depth_.run.axes.end());
    weights_ = packRight(w_, c_, order, shape_, group.origins.front());
    depth_.tapsInnermost = !weights_ && hasTapsInnermost(w_.layouts(), c_, depth_);
    cutDepth(depth_, std::max<int64_t>(blocking_.pieceBytes / (shape_.width() * byteSize(dtype_)), 1));
    if (!weights_) packer_.emplace(w_, c_, depth_, shape_);
    if (!c_.left.guards.empty()) {
      zeros_ =
          addZeros(w_, left_.pointer.type.dtype, depth_.stretch * depth_.stride.offset() + termsPerStep());
    }
    partial_ = w_.reserveScratch(dtype_, tiling_.rowCapacity() * shape_.width());
  }

  std::string write() {
    const sym::Exprs extents{countOf(c_.batch), tiling_.blocks(), panels_};
    const int64_t work = typical(depth_.total()) * tiling_.tilesPerBlock() * shape_.rows * shape_.vectors;
    forEachUnit(w_, sym::product(extents), work, [&](const sym::Expr& unit) {
      const sym::Exprs position = sym::unflatten(unit, extents);
      batch_ = w_.let("batch", position[0], extents[0]);
      block_ = w_.let("block", position[1], extents[1]);
      withPanelShape(w_, w_.let("panel", position[2], panels_), columns_, shape_,
                     [&](const sym::Expr& panel, TileShape shape) { writePanel(panel, shape); });
    });
    return fmt::format("contraction {} tile {}x{}{}", sizes(), shape_.rows, shape_.width(),
                       hasBytes() ? " of byte dots" : "");
  }

 private:
  bool hasBytes() const { return left_.pointer.type.dtype == DType::U8; }
  int64_t termsPerStep() const { return hasBytes() ? kBytesPerWord : 1; }

  std::string sizes() const {
    return sym::toString(sym::Exprs{countOf(c_.batch), rows_, columns_, depth_.total()});
  }

  bool rowsAreEven() {
    const sym::Expr row = sym::index("row", rows_);
    const auto pitch = sym::strideOf(Emitter(w_).at(c_.rows, row).resolve(left_.offset), row);
    return c_.left.guards.empty() && pitch && pitch->isConstant();
  }

  /// Threads take neighbouring tasks. With one block they share out the panels, and each weight is read once;
  /// with many they share out the rows, and activations stay with the core that made them.
  int64_t blockRows(TileShape shape) const {
    const int64_t bytes = byteSize(dtype_);
    const int64_t weightBytes = typical(depth_.total()) * typical(columns_) * bytes;
    const int64_t rowBytes = (typical(depth_.run.extent) + typical(columns_)) * bytes;
    const bool weightsStayCached =
        isFixed(w_.plan(), c_.right.load->tensor) && weightBytes <= w_.machine().level2Bytes / 2;
    if (!weightsStayCached || typical(rows_) * rowBytes <= weightBytes) return kStreamingBlockRows;
    return std::clamp<int64_t>(w_.machine().level2Bytes / 16 / rowBytes, 4 * shape.rows, kStreamingBlockRows);
  }

  int64_t minBlocks() const {
    if (w_.hasTasks()) return 1;
    const int64_t others = typical(countOf(c_.batch) * panels_);
    const int64_t affordable =
        typical(rows_) / divideUp(kMinTaskWork, typical(depth_.total()) * shape_.width());
    return std::min(divideUp(kWantedTasks, others), affordable);
  }

  Blocking chooseBlocking() {
    const Machine& machine = w_.machine();
    std::vector<TileShape> shapes =
        rankTiles(machine, dtype_, rows_, columns_, rowsAreEven(), hasBytes() && !machine.dotsBytes);
    const auto& shared = w_.plan().sharedPanels;
    const std::optional<Tensor>& constant = c_.right.load->tensor->constant;
    if (constant && shared.contains(constant->data())) {
      const auto differs = [&](TileShape shape) {
        return shape.width() != shared.at(constant->data()).panelWidth;
      };
      if (!std::ranges::all_of(shapes, differs)) std::erase_if(shapes, differs);
    }
    std::vector<Blocking> candidates;
    for (const TileShape shape : std::span(shapes).first(std::min(shapes.size(), kTunedShapes))) {
      candidates.push_back({shape, machine.level2Bytes / 8, blockRows(shape)});
    }
    const Blocking best = candidates.front();
    if (typical(depth_.total()) * best.shape.width() * byteSize(dtype_) > machine.level1Bytes / 2) {
      candidates.push_back({best.shape, machine.level1Bytes / 2, best.blockRows});
      candidates.push_back({best.shape, 2 * best.pieceBytes, best.blockRows});
    }
    if (typical(rows_) > best.blockRows / 2)
      candidates.push_back({best.shape, best.pieceBytes, best.blockRows / 2});
    if (typical(rows_) > best.blockRows)
      candidates.push_back({best.shape, best.pieceBytes, 4 * best.blockRows});

    Decision decision{fmt::format("contraction {} {} taps {}", shortName(left_.pointer.type.dtype), sizes(),
                                  countOf(depth_.taps)),
                      {},
                      group_.origins};
    for (const Blocking& candidate : candidates) decision.candidates.push_back(candidate.toString());
    return candidates[w_.plan().choices.pick(std::move(decision))];
  }

  Emitter inBatch() { return Emitter(w_).at(c_.batch, batch_); }

  void writePanel(const sym::Expr& panel, TileShape shape) {
    panel_ = panel;
    const sym::Expr batchElements = depth_.total() * sym::ceilDiv(columns_, shape.lanes) * shape.lanes;
    const sym::Expr panelStart = batch_ * batchElements + panel * depth_.total() * shape_.width();
    w_.repeat("piece", depth_.pieces(), [&](const sym::Expr& piece) {
      piece_ = piece;
      const sym::Expr pieceStart = depth_.positionOf(piece * depth_.stepsPerPiece) * shape.width();
      const Value weights = packer_ ? packer_->pack(inBatch(), panel, piece, shape)
                                    : w_.offset(weights_, panelStart + pieceStart);
      next_ = packer_ ? packer_->sourceAfter(inBatch(), panel, piece) : weightsAfter(weights, shape);
      tiling_.forEachTile(w_, block_, [&](const RowTiling::Place& place) {
        writeTile(place, {place.height, shape.vectors, shape.lanes}, weights);
      });
    });
  }

  /// Where a step's weights start within the piece, in rows of the panel.
  sym::Expr positionInPiece(const sym::Expr& step) const {
    const sym::Expr first = piece_ * depth_.stepsPerPiece;
    return weights_ ? depth_.positionOf(step) - depth_.positionOf(first) : (step - first) * depth_.stretch;
  }

  /// An emitter for each row of the tile. Divisions to find a row's place are done here, once.
  std::vector<Emitter> locateRows(const RowTiling::Place& place) {
    std::vector<Emitter> rows;
    const bool even = rowsAreEven();
    for (int64_t i = 0; i < place.height; ++i) {
      Emitter row = inBatch().at(c_.rows, tiling_.row(place, i));
      for (const sym::Expr& axis : even ? sym::Exprs() : c_.rows) {
        row = row.at(axis, w_.let("at", row.resolve(axis), sym::extentOf(axis)));
      }
      rows.push_back(std::move(row));
    }
    return rows;
  }

  void writeTile(const RowTiling::Place& place, TileShape shape, Value weights) {
    const bool inPieces = depth_.pieces() != 1;
    const Value partial =
        w_.offset(partial_, inPieces ? (place.start - tiling_.firstRow(block_)) * shape.width() : 0);
    Tile tile(w_, dtype_, shape);
    accumulate(tile, place, shape, weights);
    // Each piece starts from zero, so that its terms are not rounded against the total of a long depth.
    if (inPieces) w_.branch(w_.allNonNegative({piece_ - 1}), [&] { tile.add(partial); });

    const Value isLast = w_.allNonNegative({piece_ + 1 - depth_.pieces()});
    if (columns_.isConstant() && !place.overhangs && isCheap(group_.body, reduction_) && storesVectors()) {
      const auto finishRows = [&] {
        for (int64_t i = 0; i < shape.rows; ++i)
          finishRow(place.start + i, shape, [&](int64_t v) { return tile.sum(i, v); });
      };
      w_.branch(isLast, finishRows, [&] { tile.store(partial); });
      return;
    }
    tile.store(partial);
    w_.branch(isLast, [&] {
      w_.repeat("row", place.overhangs ? sym::min(shape.rows, rows_ - place.start) : shape.rows,
                [&](const sym::Expr& i) {
                  finishRow(place.start + i, shape, [&](int64_t v) {
                    return w_.load(partial, i * shape.width() + v * shape.lanes, shape.lanes);
                  });
                });
    });
  }

  void accumulate(Tile& tile, const RowTiling::Place& place, TileShape shape, Value weights) {
    const std::vector<Emitter> rows = locateRows(place);
    sym::Substitution start;
    for (const sym::Expr& axis : c_.depth) start[axis] = 0;
    const sym::Expr rowPart = sym::substitute(left_.offset, start);
    std::vector<Value> bases;
    for (const Emitter& row : rows) bases.push_back(w_.offset(left_.pointer, row.resolve(rowPart)));

    forEachStep(w_, depth_, piece_, [&](const sym::Expr& step) {
      std::vector<Value> pointers;
      for (size_t i = 0; i < rows.size(); ++i) {
        const Emitter tap =
            rows[i].at(depth_.taps, depth_.tapOf(step)).at(depth_.run.axes, depth_.startOf(step));
        const Value pointer = w_.offset(bases[i], tap.resolve(left_.offset - rowPart));
        const Value inside = w_.allNonNegative(tap.resolve(c_.left.guards));
        pointers.push_back(inside ? w_.select(inside, pointer, zeros_) : pointer);
      }
      const sym::Expr position = positionInPiece(step);
      tile.accumulate(pointers, depth_.stride, w_.offset(weights, position * shape.width()),
                      depth_.lengthOf(step), prefetchFor(place, shape, position));
    });
  }

  /// The next piece of packed weights lies right after this one.
  Prefetch weightsAfter(Value weights, TileShape shape) {
    const int64_t bytes = typical(countOf(c_.batch) * depth_.total() * columns_) * byteSize(dtype_);
    if (bytes <= w_.machine().level1Bytes) return {};
    return {w_.offset(weights, depth_.stepsPerPiece * depth_.stretch * shape.width())};
  }

  /// Each tile of the block fetches its share of the next piece.
  Prefetch prefetchFor(const RowTiling::Place& place, TileShape shape, const sym::Expr& position) const {
    if (!next_.pointer) return {};
    Prefetch share = next_;
    share.perStep = divideUp(shape.width(), std::clamp<int64_t>(typical(sym::floorDiv(rows_, shape_.rows)), 1,
                                                                tiling_.tilesPerBlock()));
    share.first = (place.tile * depth_.stepsPerPiece * depth_.stretch + position) * share.perStep;
    return share;
  }

  bool storesVectors() {
    const sym::Expr vector = sym::index("vector", sym::ceilDiv(columns_, shape_.lanes));
    const sym::Expr lane = sym::index("lane", shape_.lanes);
    const sym::Expr offset = sym::substitute(w_.layouts()[group_.result].offsetOf(group_.position), c_.split);
    return sym::strideOf(sym::substitute(offset, {{c_.column, vector * shape_.lanes + lane}}), lane) ==
           sym::Expr(1);
  }

  void finishRow(const sym::Expr& row, TileShape shape, const std::function<Value(int64_t)>& sumOf) {
    const Emitter point = inBatch().at(c_.rows, row);
    forEachColumnVector(w_, c_, point, panel_ * shape_.width(), shape, [&](int64_t v, Emitter vector) {
      vector.assume(reduction_, sumOf(v));
      vector.store(group_.result, group_.position, vector.emit(group_.body));
    });
  }

  KernelWriter& w_;
  const Group& group_;
  const Contraction& c_;
  ir::Scalar reduction_;
  DType dtype_;
  sym::Expr rows_;
  sym::Expr columns_;
  KernelWriter::Address left_;
  Depth depth_;
  Blocking blocking_;
  TileShape shape_;
  sym::Expr panels_;
  RowTiling tiling_;

  /// Constant weights, or else what packs the right factor.
  Value weights_;
  std::optional<PiecePacker> packer_;
  Value zeros_;
  Value partial_;

  /// The loops being written.
  sym::Expr batch_;
  sym::Expr block_;
  sym::Expr panel_;
  sym::Expr piece_;
  Prefetch next_;
};

}  // namespace

std::string writeContraction(KernelWriter& writer, const Group& group, const Contraction& contraction) {
  const Contraction tiled = multipliesBytes(contraction) ? inWords(writer.plan(), contraction) : contraction;
  return TiledContraction(writer, group, tiled).write();
}

}  // namespace kiln::schedule::cpu
