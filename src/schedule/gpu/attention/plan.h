#pragma once

#include "schedule/gpu/attention/band_tiling.h"
#include "schedule/kernel_writer.h"

namespace kiln::schedule::gpu {

/// How an attention is to run. attention.h draws the loops.
struct AttentionPlan : AttentionProblem {
  using AttentionProblem::AttentionProblem;

  BandTiling tiling;
  /// 1 for the runs that this plan serves, and 0 for others.
  sym::Expr applies = 1;
  sym::Expr pieces = 1;
  /// 1 for the runs that skip hidden blocks, and 0 for others.
  sym::Expr skips = 0;

  /// Of one head.
  sym::Expr bands() const { return sym::ceilDiv(rows, tiling.bandRows()); }
  sym::Expr isInPieces() const { return flagOf(pieces - 1); }
  std::string toString() const;
};

/// One plan if the heads and the rows are fixed. Otherwise there may be one for a single query, one for rows
/// that fill the GPU in tall bands, and one for what lies between.
std::vector<AttentionPlan> planAttention(Plan& plan, const ir::Node& node);

}  // namespace kiln::schedule::gpu
