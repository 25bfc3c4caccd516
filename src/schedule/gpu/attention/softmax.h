#pragma once

#include "schedule/attention/head.h"
#include "schedule/gpu/attention/plan.h"
#include "schedule/gpu/attention/warp_tiles.h"

namespace kiln::schedule::gpu {

/// A block of keys. `count` of them count, and `present` are in the tensors.
struct KeyBlock {
  sym::Expr first;
  sym::Expr count;
  sym::Expr present;
};

/// Turns a thread's products into weights, block after block, and keeps the statistics of its rows.
class OnlineSoftmax {
 public:
  /// The band has the rows from `firstRow` to `lastRow`, which stands in for those after it.
  OnlineSoftmax(KernelWriter& writer, const AttentionPlan& plan, const Head& head, WarpTiles& tiles,
                sym::Expr firstRow, sym::Expr lastRow);

  /// Loads the block's mask and bias, if all rows have the same, so that they are there when they are needed.
  void preload(const KeyBlock& block);
  /// Gives the tiles the block's weights.
  void weigh(const KeyBlock& block, ByRow products);

  /// Of the thread's rows so far.
  loop::Value leastHighest();
  /// A row's highest score, and the total weight of all its sharers.
  std::pair<loop::Value, loop::Value> statisticsOf(int64_t row);

 private:
  loop::Value loadAlongKeys(const ir::Scalar& element, const KeyBlock& block, int64_t row);
  loop::Value isInWindow(const KeyBlock& block, int64_t row);
  /// Applies `change` to each row if `condition`, which is the same for the whole band, is true or absent.
  void changeIf(loop::Value condition, ByRow& scores, const std::function<loop::Value(int64_t)>& change);
  ByRow scoresOf(const KeyBlock& block, ByRow products);
  loop::Value highestScore(int64_t row);

  KernelWriter& w_;
  const AttentionPlan& p_;
  const Head& head_;
  WarpTiles& tiles_;
  sym::Expr firstRow_;
  sym::Expr lastRow_;
  sym::Exprs rows_;
  /// Where nothing finite is added to the products, they stand for the scores, and the exponential scales
  /// them.
  bool scalesLate_;
  /// How far each of the thread's keys is after its first.
  loop::Value keyLeads_;
  loop::Value sharedMask_;
  loop::Value sharedBias_;
  /// Variables. A total is of this thread's keys alone.
  ByRow highest_;
  ByRow totals_;
};

}  // namespace kiln::schedule::gpu
