#pragma once

#include "schedule/attention/problem.h"
#include "schedule/cpu/tile.h"

namespace kiln::schedule::cpu {

/// How an attention is to run. attention.h draws the loops.
struct AttentionPlan : AttentionProblem {
  enum class Method : uint8_t { Panels, Rows, Pieces };

  using AttentionProblem::AttentionProblem;

  /// Positive for the runs that this plan serves.
  sym::Expr condition = 1;
  Method method = Method::Panels;
  ProductUnit unit;
  TileShape shape;
  int64_t bandRows = 1;
  int64_t blockKeys = 1;
  /// Outside panels, the rows that share one pass over the keys.
  int64_t rowsTogether = 1;

  bool maySkipBlocks() const;
  std::string toString() const;
};

/// One plan for few rows and one for many, or only that which can apply.
std::vector<AttentionPlan> planAttention(Plan& plan, const ir::Node& node);

}  // namespace kiln::schedule::cpu
