#pragma once

#include "schedule/cpu/depth.h"
#include "schedule/cpu/tile.h"
#include "schedule/emitter.h"

// A right factor that changes between runs is packed by the task that needs it, one piece of one panel at a
// time. That serves attention's keys and values, and weights that are inputs.

namespace kiln::schedule::cpu {

/// Whether the right factor is a filter with its taps side by side in memory, as in [column, channel, y, x].
/// A piece should then be all the taps of some channels.
bool hasTapsInnermost(const Layouts& layouts, const Contraction& contraction, const Depth& depth);

class PiecePacker {
 public:
  /// `widest` is the shape of every panel but the last. An element of the factor may be a word of terms.
  PiecePacker(KernelWriter& writer, const Contraction& contraction, const Depth& depth, TileShape widest,
              int64_t termsPerElement);

  /// Gives the piece as [step][position in the stretch][column].
  loop::Value pack(const Emitter& batch, const sym::Expr& panel, const sym::Expr& piece, TileShape shape);

  /// The source of the piece after this one, if it comes from beyond the caches. `perStep` is left to set.
  Prefetch sourceAfter(const Emitter& batch, const sym::Expr& panel, const sym::Expr& piece) const;

 private:
  using Locate = std::function<Emitter(const sym::Expr& first, loop::Value mask)>;
  using Place = std::function<sym::Expr(const sym::Expr& term)>;

  void copyRows(const Emitter& point, const sym::Expr& step, const sym::Expr& firstRow, TileShape shape);
  /// Packs `count` terms that lie side by side in each column's source.
  void transposeTerms(const sym::Expr& count, const Locate& locate, const Place& rowOf, TileShape shape);

  KernelWriter& w_;
  const Contraction& c_;
  const Depth& depth_;
  TileShape widest_;
  sym::Expr columns_;
  /// Whether the source is contiguous along the depth and not along the columns.
  bool transposed_;
  loop::Value packed_;
  sym::Expr firstColumn_;
};

/// Calls `body` for those vectors of a panel that have a column in them.
void forEachColumnVector(KernelWriter& writer, const Contraction& contraction, const Emitter& point,
                         const sym::Expr& firstColumn, TileShape shape,
                         const std::function<void(int64_t, Emitter)>& body);

}  // namespace kiln::schedule::cpu
