#pragma once

#include "schedule/cpu/encoding.h"

namespace kiln::schedule::cpu {

/// How a product of [rows, depth] by [depth, columns] is to run. contraction.cpp draws the loops.
struct ContractionPlan {
  /// Where a unit that rounds its factors gets its rows.
  enum class Rows : uint8_t {
    AsStored,
    /// A task encodes its block, and takes it through every panel.
    EncodedInTask,
    /// By a launch of its own, so that tasks can share out the panels.
    EncodedFirst,
  };

  /// For bytes, its depth is in words.
  Contraction contraction;
  ProductUnit unit;
  /// The depth as the left factor stores it, and as the tiles take it.
  Depth source;
  Depth depth;
  TileShape shape;
  RowTiling tiling;
  Rows rows = Rows::AsStored;
  /// Whether the right factor is packed ahead, and not piece by piece.
  bool isPrepacked = false;
  std::optional<Tensor> encodedWeights;

  EncodedLayout layout() const { return {unit, depth}; }
  /// Where a step starts in a panel.
  sym::Expr panelRowOf(const sym::Expr& step) const;
  int64_t panelRowsPerPiece() const;
  sym::Expr panelRows() const;

  std::string toString() const;
};

/// A product that does not own its launch is a stage of a chain, and runs in one task.
ContractionPlan planContraction(Plan& plan, const Group& group, const Contraction& contraction,
                                bool ownsLaunch);

/// Whether the left factor's rows are a fixed distance apart and meet no border.
bool rowsAreEven(const Layouts& layouts, const Contraction& contraction);

}  // namespace kiln::schedule::cpu
