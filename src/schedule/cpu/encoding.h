#pragma once

#include "schedule/cpu/depth.h"
#include "schedule/cpu/tile.h"
#include "schedule/emitter.h"

// The factors of a product whose unit rounds them. Their depth is flat, and is cut into steps of one stretch.
//
//   a row of the left factor:    [a scale for each step], and for each step and part [terms]
//   a panel of the right factor: for each step, [a row of scales], and for each part [a row for each word]
//
// Only a scaled unit has the scales. What an encoding cannot hold (an infinity, a NaN, or nothing but huge or
// tiny numbers) makes its sums NaN or infinite, and the schedule computes those again in float32.
//
// Bytes for tile registers are not rounded but have the same form, with each tap filled up to whole steps.

namespace kiln::schedule::cpu {

class EncodedLayout {
 public:
  EncodedLayout(const ProductUnit& unit, Depth depth) : unit_(unit), depth_(std::move(depth)) {}

  const ProductUnit& unit() const { return unit_; }
  const Depth& depth() const { return depth_; }

  /// In terms, from the start of a row of the left factor.
  sym::Expr firstTermOf(const sym::Expr& step, int64_t part = 0) const;
  sym::Expr rowPitch() const;

  int64_t scaleRows() const { return unit_.isScaled() ? 1 : 0; }
  int64_t rowsPerPart() const { return depth_.stretch / unit_.termsPerWord; }
  int64_t panelRowsPerStep() const { return scaleRows() + unit_.parts() * rowsPerPart(); }
  sym::Expr rowInPiece(const sym::Expr& step, const sym::Expr& piece) const {
    return (step - piece * depth_.stepsPerPiece) * panelRowsPerStep();
  }

  /// Whether the last step must be filled up with zeros, because the unit takes only whole ones.
  bool isPadded() const { return unit_.tileRows > 0 && sym::mod(depth_.total(), depth_.stretch) != 0; }

 private:
  int64_t termsPerLine() const { return kCacheLineBytes / byteSize(unit_.term); }

  ProductUnit unit_;
  Depth depth_;
};

/// Gives a vector of a row's floats from a position on. Lanes that the mask leaves out are zero.
using RowReader = std::function<loop::Value(const sym::Expr& start, loop::Value mask)>;

void encodeRow(KernelWriter& writer, const EncodedLayout& layout, const RowReader& floatsAt, loop::Value to);

/// Writes one row of the left factor, which `row` has located. `source` is the depth as the factor stores it.
void encodeRow(KernelWriter& writer, const EncodedLayout& layout, const Factor& left, const Depth& source,
               const Emitter& row, loop::Value to);

/// Writes a piece of a panel, from the floats that a PiecePacker gave.
void encodePiece(KernelWriter& writer, const EncodedLayout& layout, const sym::Expr& piece, TileShape shape,
                 loop::Value floats, loop::Value to);

}  // namespace kiln::schedule::cpu
