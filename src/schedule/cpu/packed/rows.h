#pragma once

#include "schedule/bundles.h"

namespace kiln::schedule::cpu {

/// A row of the data as the products of a bundle read it, padded with zeros as their weights are. It is
/// either floats, or signed bytes that are followed by words: for each group its scale, minus the sum of its
/// bytes, and 128 times that; and then minus the sum of each block.
struct RowFormat {
  explicit RowFormat(const Bundle& bundle);

  /// Of the product that has steps, if any has.
  ops::PackedLayout layout;
  bool isBytes = false;

  int64_t groupTerms() const { return layout.lines() * ops::PackedLayout::kLineTerms; }
  int64_t terms() const { return layout.groups() * groupTerms(); }

  /// These count words.
  int64_t pitch() const;
  sym::Expr lineAt(const sym::Expr& group, const sym::Expr& line) const;
  sym::Expr scaleAt(const sym::Expr& group) const { return lineAt(layout.groups(), 0) + 3 * group; }
  sym::Expr sumAt(const sym::Expr& group) const { return scaleAt(group) + 1; }
  sym::Expr centringAt(const sym::Expr& group) const { return scaleAt(group) + 2; }
  sym::Expr blockSumAt(const sym::Expr& group, const sym::Expr& block) const {
    return scaleAt(layout.groups()) + group * layout.blocks() + block;
  }
};

/// Adds the launch that brings the bundle's rows into their format, and gives their words. A tile may read
/// `spareRows` past the last.
ir::Value launchRowPreparation(Plan& plan, const Bundle& bundle, int64_t spareRows);

}  // namespace kiln::schedule::cpu
