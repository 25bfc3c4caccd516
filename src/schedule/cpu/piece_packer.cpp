// If the source runs along the columns:   If it runs along the depth, as attention's keys do:
//
//   for step in piece:                      for step in piece:
//     for term in stretch:                    for vector in the panel:
//       for vector in the panel:                for square in stretch:
//         copy                                    load a vector of each column, transpose, store

#include "schedule/cpu/piece_packer.h"

#include "schedule/cpu/packing.h"
#include "schedule/estimate.h"

namespace kiln::schedule::cpu {
namespace {

using loop::Value;

sym::Expr rightOffset(const Layouts& layouts, const Contraction& c) {
  return layouts[c.right.load->tensor].offsetOf(c.right.load->indices);
}

std::optional<sym::Expr> rightStride(const Layouts& layouts, const Contraction& c, const sym::Exprs& axes) {
  return strideAlong(rightOffset(layouts, c), axes);
}

sym::Exprs joined(sym::Exprs outer, const sym::Exprs& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

}  // namespace

bool hasTapsInnermost(const Layouts& layouts, const Contraction& c, const Depth& depth) {
  // A channel's taps come to a few vectors at most, or a piece could not hold enough channels.
  constexpr int64_t kMaxTaps = 32;
  const int64_t taps = countOf(depth.taps).constant().value_or(0);
  return taps > 1 && taps <= kMaxTaps && !depth.run.axes.empty() && c.left.load.dtype() != DType::U8 &&
         rightStride(layouts, c, joined(depth.run.axes, depth.taps)) == sym::Expr(1);
}

PiecePacker::PiecePacker(KernelWriter& writer, const Contraction& contraction, const Depth& depth,
                         TileShape widest, int64_t termsPerElement)
    : w_(writer),
      c_(contraction),
      depth_(depth),
      widest_(widest),
      columns_(sym::extentOf(c_.column)),
      transposed_(rightStride(w_.layouts(), c_, depth.run.axes) == sym::Expr(termsPerElement) &&
                  sym::strideOf(rightOffset(w_.layouts(), c_), c_.column) != sym::Expr(1)),
      // A transposing copy writes whole squares.
      packed_(w_.reserveScratch(c_.right.whole.dtype(),
                                (depth.stepsPerPiece * depth.stretch + widest.lanes) * widest.width())) {}

Value PiecePacker::pack(const Emitter& batch, const sym::Expr& panel, const sym::Expr& piece,
                        TileShape shape) {
  firstColumn_ = panel * widest_.width();
  const sym::Expr firstStep = piece * depth_.stepsPerPiece;
  if (depth_.tapsInnermost) {
    const sym::Expr taps = countOf(depth_.taps);
    const sym::Expr count = depth_.lengthOf(firstStep) * taps;
    const auto locate = [&](const sym::Expr& first, Value mask) {
      return batch.along(joined(depth_.run.axes, depth_.taps), depth_.startOf(firstStep) * taps + first,
                         shape.lanes, mask);
    };
    // What a square has past the last term goes to the rows past the piece, or past the last stretch.
    const auto rowOf = [&](const sym::Expr& term) {
      const sym::Expr row = sym::mod(term, taps) * depth_.stretch + sym::floorDiv(term, taps);
      const sym::Expr spare = depth_.stretch * taps;
      return sym::mod(spare, shape.lanes) == 0 ? row
                                               : sym::min(spare, row + sym::floorDiv(term, spare) * spare);
    };
    transposeTerms(count, locate, rowOf, shape);
    return packed_;
  }
  forEachStep(w_, depth_, piece, [&](const sym::Expr& step) {
    const Emitter tap = batch.at(depth_.taps, depth_.tapOf(step));
    const sym::Expr firstRow = (step - firstStep) * depth_.stretch;
    if (!transposed_) {
      copyRows(tap, step, firstRow, shape);
      return;
    }
    const auto locate = [&](const sym::Expr& first, Value mask) {
      return tap.along(depth_.run.axes, depth_.startOf(step) + first, shape.lanes, mask);
    };
    transposeTerms(depth_.lengthOf(step), locate, [&](const sym::Expr& k) { return firstRow + k; }, shape);
  });
  return packed_;
}

void PiecePacker::copyRows(const Emitter& point, const sym::Expr& step, const sym::Expr& firstRow,
                           TileShape shape) {
  w_.repeat("depth", depth_.lengthOf(step), [&](const sym::Expr& k) {
    const Value to = w_.offset(packed_, (firstRow + k) * shape.width());
    if (!columns_.isConstant()) {
      for (int64_t v = 1; v < shape.vectors; ++v)
        w_.store(to, v * shape.lanes, w_.constant({packed_.type.dtype, shape.lanes}, 0));
    }
    const Emitter row = point.at(depth_.run.axes, depth_.startOf(step) + k);
    forEachColumnVector(w_, c_, row, firstColumn_, shape, [&](int64_t v, Emitter vector) {
      w_.store(to, v * shape.lanes, w_.broadcast(vector.emit(c_.right.whole), shape.lanes));
    });
  });
}

/// Columns past the end repeat the last one.
void PiecePacker::transposeTerms(const sym::Expr& count, const Locate& locate, const Place& rowOf,
                                 TileShape shape) {
  const int lanes = shape.lanes;
  w_.repeat("vector", shape.vectors, [&](const sym::Expr& v) {
    w_.repeat("square", sym::ceilDiv(count, lanes), [&](const sym::Expr& square) {
      const Emitter terms = locate(square * lanes, w_.firstLanes(lanes, count - square * lanes));
      std::vector<Value> columns;
      for (int i = 0; i < lanes; ++i) {
        const sym::Expr column = sym::min(firstColumn_ + v * lanes + i, columns_ - 1);
        columns.push_back(w_.broadcast(terms.at(c_.column, column).emit(c_.right.whole), lanes));
      }
      const std::vector<Value> rows = transposeVectors(w_, std::move(columns));
      for (int i = 0; i < lanes; ++i)
        w_.store(packed_, rowOf(square * lanes + i) * shape.width() + v * lanes, rows[i]);
    });
  });
}

Prefetch PiecePacker::sourceAfter(const Emitter& batch, const sym::Expr& panel,
                                  const sym::Expr& piece) const {
  const ir::Scalar& load = c_.right.load;
  const Layouts& layouts = w_.layouts();
  const sym::Expr offset = rightOffset(layouts, c_);
  const auto alongDepth =
      rightStride(layouts, c_, depth_.tapsInnermost ? joined(depth_.run.axes, depth_.taps) : depth_.order());
  const auto alongColumns = sym::strideOf(offset, c_.column);
  const int64_t bytes = typical(load->tensor->type.elementCount()) * byteSize(load.dtype());
  const int64_t cached = layouts.isTemporary(layouts[load->tensor].storage) ? w_.machine().level2Bytes
                                                                            : w_.machine().level1Bytes;
  if (bytes <= cached || !alongDepth || !alongColumns || (*alongDepth != 1 && *alongColumns != 1)) return {};

  const sym::Expr wraps = sym::floorDiv(piece + 1, depth_.pieces());
  const int64_t length = depth_.stepsPerPiece * depth_.stretch;
  sym::Substitution start{{c_.column, 0}};
  for (const sym::Expr& axis : c_.depth) start[axis] = 0;
  const auto [base, origin] =
      w_.addressOf(load->tensor, batch.resolve(sym::substitute(load->indices, start)));
  const Value first = w_.offset(base, origin + (panel + wraps) * widest_.width() * *alongColumns +
                                          (piece + 1 - wraps * depth_.pieces()) * length * *alongDepth);
  if (*alongDepth == 1) return {.pointer = first, .rowLength = length, .rowPitch = *alongColumns};
  return {.pointer = first, .rowLength = widest_.width(), .rowPitch = *alongDepth};
}

void forEachColumnVector(KernelWriter& writer, const Contraction& contraction, const Emitter& point,
                         const sym::Expr& firstColumn, TileShape shape,
                         const std::function<void(int64_t, Emitter)>& body) {
  const sym::Expr& columns = sym::extentOf(contraction.column);
  writer.interleave(shape.vectors, [&](int64_t v) {
    const sym::Expr start = firstColumn + v * shape.lanes;
    writer.branch(v == 0 ? Value() : writer.allNonNegative({columns - start - 1}), [&] {
      const Emitter vector = point.along({contraction.column}, start, shape.lanes,
                                         writer.firstLanes(shape.lanes, columns - start));
      sym::Substitution grouped = contraction.split;
      for (auto& [axis, parts] : grouped) parts = vector.resolve(parts);
      body(v, vector.at(grouped));
    });
  });
}

}  // namespace kiln::schedule::cpu
