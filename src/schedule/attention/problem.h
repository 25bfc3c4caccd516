#pragma once

#include <string>

#include "ops/layers/attention.h"

// What the CPU's and the GPU's schedules of attention share. A *row* is one query of one head, and the rows
// of heads that share their keys are neighbours.

namespace kiln::schedule {

/// An offset is held to this, which no tensor in memory comes near, so that no place overflows.
constexpr int64_t kFarthestPlace = sym::kMaxSize / 4;
/// The exponential of anything less is 0 in float32.
constexpr double kVanishingScore = -110;
/// What a bound on the products allows for their rounding, on any unit.
constexpr double kReachMargin = 1.05;

struct AttentionProblem {
  explicit AttentionProblem(const ir::Node& node);

  ops::Attention op;
  ir::Values results;
  /// The batch axes, and the heads of the keys.
  ir::Shape heads;
  /// The rows of a head of the keys, which has `group` of them for each query.
  int64_t group;
  sym::Expr rows;
  int64_t keyFeatures;
  int64_t valueFeatures;
  double scale;

  sym::Expr flops() const { return sym::product(op.scoreShape()) * (keyFeatures + valueFeatures) * 2; }
  /// "causal attention [128, 128, 64] x 12"
  std::string describeSizes() const;
};

/// Whether an attention node is worked out in float32, is not empty, and has fixed groups of heads of a fixed
/// size, which is no more than `mostFeatures`.
bool isAttentionWithin(const ir::Node& node, int64_t mostFeatures);

}  // namespace kiln::schedule
