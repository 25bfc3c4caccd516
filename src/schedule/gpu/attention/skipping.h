#pragma once

#include "schedule/attention/head.h"
#include "schedule/gpu/attention/plan.h"

// A block of keys may be left out if all its weights would be exactly 0 and all its values are finite. Any
// score is within the head's *reach* of what the window, the mask and the bias add to it. So a band first
// takes the blocks from the first to the last that show it a key. What is added in the others is at most its
// *ceiling*, and they are left out if each row then has a highest score far above the ceiling plus the reach.

namespace kiln::schedule::gpu {

struct ScoreBounds {
  /// For some parts of each head, the largest magnitudes of the queries and of the keys. The second is not
  /// finite if a value is not.
  ir::Value magnitudes;
  /// For each row of the mask and the bias: see SpanField in skipping.cpp. Null without either.
  ir::Value spans;
};

ScoreBounds launchBounds(Plan& plan, const AttentionPlan& attention, const std::string& origin);

/// The blocks [begin, end) of a head's keys.
struct BlockRange {
  sym::Expr begin;
  sym::Expr end;
};

class BandSkipper {
 public:
  /// The band has the rows from `firstRow` to `lastRow`, and the head has `blocks` blocks.
  BandSkipper(KernelWriter& writer, const AttentionPlan& plan, const Head& head, const ScoreBounds& bounds,
              const sym::Expr& firstRow, const sym::Expr& lastRow, const sym::Expr& blocks);

  const BlockRange& shown() const { return shown_; }
  /// Whether the other blocks matter to none of the band's threads, each of which gives the least of its
  /// rows' highest scores. All threads get the same answer.
  loop::Value isEnough(loop::Value leastHighest);

 private:
  KernelWriter& w_;
  BlockRange shown_;
  /// No score in the other blocks is higher.
  loop::Value bound_;
};

}  // namespace kiln::schedule::gpu
