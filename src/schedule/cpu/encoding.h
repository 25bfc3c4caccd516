#pragma once

#include "schedule/cpu/depth.h"
#include "schedule/cpu/tile.h"
#include "schedule/emitter.h"

// The factors of a product whose unit rounds them. Their depth is flat, and is cut into steps of one stretch.
//
//   a row of the left factor:    [a scale for each step][terms]
//   a panel of the right factor: for each step, [a row of scales][a row of words for each pair of terms]
//
// Only a scaled unit has the scales. What an encoding cannot hold (an infinity, a NaN, or nothing but huge or
// tiny numbers) makes its sums NaN or infinite, and the schedule computes those again in float32.

namespace kiln::schedule::cpu {

class EncodedLayout {
 public:
  EncodedLayout(const ProductUnit& unit, const Depth& depth) : unit_(unit), depth_(depth) {}

  const ProductUnit& unit() const { return unit_; }
  const Depth& depth() const { return depth_; }

  /// In terms, from the start of a row of the left factor.
  sym::Expr firstTerm() const;
  sym::Expr rowPitch() const;

  int64_t scaleRows() const { return unit_.isScaled() ? 1 : 0; }
  int64_t panelRowsPerStep() const { return scaleRows() + depth_.stretch / unit_.termsPerWord; }

 private:
  const ProductUnit& unit_;
  const Depth& depth_;
};

/// Writes one row of the left factor, which `row` has located. `source` is the depth as the factor stores it.
void encodeRow(KernelWriter& writer, const EncodedLayout& layout, const Factor& left, const Depth& source,
               const Emitter& row, loop::Value to);

/// Writes a piece of a panel, from the floats that a PiecePacker gave.
void encodePiece(KernelWriter& writer, const EncodedLayout& layout, const sym::Expr& piece, TileShape shape,
                 loop::Value floats, loop::Value to);

}  // namespace kiln::schedule::cpu
