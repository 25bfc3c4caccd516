#pragma once

#include "schedule/cpu/attention/ranges.h"

// A block of keys may be left out if all its weights would be exactly 0 and all its values are finite. Any
// score is within the head's *reach* of what the window, the mask and the bias add to it, which is at most
// the block's *ceiling*. So a block is skipped if its ceiling is far below minus the reach, and that was
// right if each row ends with a highest score far above the ceiling plus the reach. It does not for a row
// that sees no key, if the mask hides with a finite number.

namespace kiln::schedule::cpu {

/// Adds a launch that finds the reach of each head, which is not finite if any of its numbers is not.
ir::Value launchReach(Plan& plan, const AttentionPlan& attention, const std::string& origin);

/// Where a block of keys lies for some rows. A condition is absent if it always holds.
struct WindowOverlap {
  WindowOverlap(const AttentionPlan& plan, const Head& head, const AxisRange& rows, const AxisRange& keys);

  /// How far the first key is after the first row's query.
  sym::Expr lead;
  /// All of these are >= 0 if some row's window has some of the keys, and if each has all.
  sym::Exprs hasSome;
  sym::Exprs hasAll;
};

class BlockSkipper {
 public:
  BlockSkipper(KernelWriter& writer, const AttentionPlan& plan, const Head& head, const ir::Scalar& reach);

  /// Runs `body` unless the keys are hidden from all the rows.
  void unlessHidden(const AxisRange& rows, const AxisRange& keys, const loop::Builder::Body& body);
  /// Whether nothing that was skipped matters to rows with this highest score. Either way, it skips no more.
  loop::Value finish(loop::Value leastHighest);

 private:
  KernelWriter& w_;
  const AttentionPlan& p_;
  const Head& head_;
  loop::Value reach_;
  /// Variables: blocks under the limit are skipped, and the highest ceiling among them.
  loop::Value limit_;
  loop::Value ceiling_;
  loop::Value hasSkipped_;
};

}  // namespace kiln::schedule::cpu
