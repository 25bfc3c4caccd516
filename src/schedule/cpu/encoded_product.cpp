// In vector registers:                    In tile registers:
//
//   for step in piece:                      load or clear 2 x 2 tiles of sums
//     sums = 0, if there are scales         for step in piece:
//     for word in stretch:                    for each pair of parts that counts:
//       sums += dot(row, panel)                 load the tiles of rows and weights that changed
//     totals += sums * both scales              sums += rows x weights, four times
//                                           store the sums

#include "schedule/cpu/encoded_product.h"

#include <array>

#include "loop/tile_registers.h"
#include "schedule/cpu/packing.h"
#include "schedule/estimate.h"

namespace kiln::schedule::cpu {
namespace {

using loop::TileRegisters;
using loop::Value;

/// Tile registers 0 to 3 hold two by two tiles of sums, and two more hold each factor.
constexpr int64_t kFirstLeftTile = 4;
constexpr int64_t kFirstRightTile = 6;

/// The parts of the left and the right factor, in an order that changes only one of them at a time.
constexpr std::array<std::pair<int64_t, int64_t>, 6> kPartProducts{
    {{2, 0}, {1, 0}, {0, 0}, {0, 2}, {0, 1}, {1, 1}}};

}  // namespace

void EncodedProduct::intoRegisters(KernelWriter& w, std::span<const Value> rows, Tile& totals) const {
  const ProductUnit& unit = layout.unit();
  const Depth& depth = layout.depth();
  // A scaled unit's sums fill the registers, so the totals of its steps wait in memory.
  const bool waits = unit.isScaled() && depth.steps() != 1;
  const Value zeros = waits ? addZeros(w, DType::F32, shape.rows * shape.width()) : Value();
  const auto totalsBefore = [&](const sym::Expr& step) {
    return w.select(w.less(w.index(0), w.index(step)), partial, zeros);
  };
  forEachStep(w, depth, piece, [&](const sym::Expr& step) {
    const Value panel = w.offset(weights, layout.rowInPiece(step, piece) * shape.width());
    const auto multiplyInto = [&](Tile& sums) {
      std::vector<Value> terms;
      for (const Value& row : rows) terms.push_back(w.offset(row, layout.firstTermOf(step)));
      sums.accumulate(terms, unit.termsPerWord, w.offset(panel, layout.scaleRows() * shape.width()),
                      sym::ceilDiv(depth.lengthOf(step), unit.termsPerWord), prefetchAt(step));
    };
    if (!unit.isScaled()) {
      multiplyInto(totals);
      return;
    }
    Tile sums(w, unit, shape);
    multiplyInto(sums);
    std::vector<Value> scales;
    for (const Value& row : rows) scales.push_back(w.offset(w.bitcast(DType::F32, row), step));
    sums.scale(scales, w.bitcast(DType::F32, panel), waits ? totalsBefore(step) : Value(),
               [&](int64_t i, Value total) {
                 waits ? w.store(partial, i * shape.lanes, total) : totals.set(i, total);
               });
  });
  if (waits) totals.load(totalsBefore(depth.steps()));
}

void EncodedProduct::intoMemory(KernelWriter& w, Value firstRow) const {
  constexpr int64_t kSide = TileRegisters::kRows;
  const int64_t parts = layout.unit().parts();
  const int64_t tilesDown = divideUp(shape.rows, kSide);
  const auto forEachSum = [&](const std::function<void(int64_t, Value)>& body) {
    for (int64_t i = 0; i < tilesDown * shape.vectors; ++i)
      body(i, w.offset(partial, (i / shape.vectors * shape.width() + i % shape.vectors) * kSide));
  };
  const auto multiplyAdd =
      layout.unit().term == DType::U8 ? &TileRegisters::multiplyAddBytes : &TileRegisters::multiplyAdd;
  TileRegisters tiles(w, w.machine().tiles == Tiles::Emulated);
  w.branch(
      w.less(w.index(0), w.index(piece)),
      [&] { forEachSum([&](int64_t sum, Value at) { tiles.load(sum, at, shape.width()); }); },
      [&] { forEachSum([&](int64_t sum, Value) { tiles.zero(sum); }); });

  forEachStep(w, layout.depth(), piece, [&](const sym::Expr& step) {
    prefetchAt(step).issue(w, 0, layout.panelRowsPerStep());
    std::pair<int64_t, int64_t> loaded{-1, -1};
    for (const auto& [left, right] : kPartProducts) {
      // Each part is 2^-8 of the one before, so the product of two late ones is below the last part kept.
      if (left + right >= parts) continue;
      const Value terms = w.offset(firstRow, layout.firstTermOf(step, left));
      const Value words = w.offset(weights, (layout.rowInPiece(step, piece) + right * kSide) * shape.width());
      // Each register is loaded just before its first use, so that a load overlaps the product before it.
      for (int64_t r = 0; r < tilesDown; ++r) {
        if (left != loaded.first)
          tiles.load(kFirstLeftTile + r, w.offset(terms, r * kSide * layout.rowPitch()), layout.rowPitch());
        for (int64_t v = 0; v < shape.vectors; ++v) {
          if (r == 0 && right != loaded.second)
            tiles.load(kFirstRightTile + v, w.offset(words, v * kSide), shape.width());
          (tiles.*multiplyAdd)(r * shape.vectors + v, kFirstLeftTile + r, kFirstRightTile + v);
        }
      }
      loaded = {left, right};
    }
  });
  forEachSum([&](int64_t sum, Value at) { tiles.store(sum, at, shape.width()); });
}

}  // namespace kiln::schedule::cpu
