#pragma once

#include "schedule/cpu/encoding.h"

namespace kiln::schedule::cpu {

/// How a product of [rows, depth] by [depth, columns] is to run. contraction.cpp draws the loops.
struct ContractionPlan {
  /// Where the unit gets its rows.
  enum class Rows : uint8_t {
    AsStored,
    /// A task encodes its block, and takes it through every panel.
    EncodedInTask,
    /// By a launch of its own, so that tasks can share out the panels.
    EncodedFirst,
  };

  /// For bytes, its depth is in words, and so is its left factor unless the rows are copied.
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

  /// For a unit that copies its rows.
  EncodedLayout layout() const;
  /// Where a step starts in a panel.
  sym::Expr panelRowOf(const sym::Expr& step) const;
  int64_t panelRowsPerPiece() const;
  sym::Expr panelRows() const;

  /// "contraction [1, 128, 768, 768] tile 6x64", which describes the kernel.
  std::string toString() const;
  /// The same with all else that was decided, for the listing of the loops.
  std::string explain() const;
};

/// A product that does not own its launch is a stage of a chain, and runs in one task.
ContractionPlan planContraction(Plan& plan, const Group& group, const Contraction& contraction,
                                bool ownsLaunch);

/// Whether the left factor's rows are a fixed distance apart and meet no border.
bool rowsAreEven(const Layouts& layouts, const Contraction& contraction);

}  // namespace kiln::schedule::cpu
