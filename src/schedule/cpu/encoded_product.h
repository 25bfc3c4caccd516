#pragma once

#include "schedule/cpu/encoding.h"

namespace kiln::schedule::cpu {

/// One tile's product of encoded rows with one piece of an encoded panel.
struct EncodedProduct {
  EncodedLayout layout;
  TileShape shape;
  sym::Expr piece;
  loop::Value weights;
  /// Row-major floats as wide as the tile, which keep its totals between steps and pieces.
  loop::Value partial;
  std::function<Prefetch(const sym::Expr& step)> prefetchAt;

  /// For a unit of vectors. `totals` starts at zero. A scaled unit leaves in it the totals of all the pieces
  /// so far, and any other those of this piece.
  void intoRegisters(KernelWriter& writer, std::span<const loop::Value> rows, Tile& totals) const;

  /// For a unit of tile registers, which adds the piece to `partial`. It takes whole registers, so it may
  /// read rows past the tile's last, and write sums for them.
  void intoMemory(KernelWriter& writer, loop::Value firstRow) const;
};

/// The unit of the tile that takes a unit's totals.
inline ProductUnit totalsUnit(const ProductUnit& unit) {
  return unit.isScaled() ? plainUnit(DType::F32) : unit;
}

}  // namespace kiln::schedule::cpu
