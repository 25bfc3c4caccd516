#pragma once

#include "schedule/cpu/attention/ranges.h"

namespace kiln::schedule::cpu {

/// The steps of the formula for a few rows and a range of keys, in float32. They read the keys and values
/// where they are, once for all the rows.
class RowProducts {
 public:
  /// `mostKeys` bounds the range. Code that seldom runs is kept short.
  RowProducts(KernelWriter& writer, const AttentionPlan& plan, const Head& head, sym::Exprs rows,
              AxisRange keys, const sym::Expr& mostKeys, bool runsSeldom);

  /// Multiplies the queries by the keys.
  void multiply();
  /// Turns a row's products into scores, and gives the highest.
  loop::Value finishScores(size_t row);
  /// Replaces each of a row's numbers, and gives the sum of the new ones.
  loop::Value map(size_t row, const std::function<loop::Value(loop::Value)>& function);

  /// Sums the values by each row's numbers. `take` gets a row, and the first feature and sums of each vector.
  using Sums = std::vector<std::pair<sym::Expr, loop::Value>>;
  void mix(const std::function<void(size_t, const Sums&)>& take);

 private:
  loop::Value real(double number) { return w_.constant({DType::F32, lanes_}, number); }
  loop::Value scoresOf(size_t row) { return w_.offset(scores_, static_cast<int64_t>(row) * pitch_); }
  Prefetch ahead(const ir::Scalar& element, const sym::Expr& feature, const sym::Expr& firstKey) const;

  std::vector<loop::Value> productsWith(const sym::Expr& key);
  std::vector<loop::Value> productsSideBySide(const std::function<sym::Expr(int64_t)>& keyAt, int64_t first,
                                              int64_t count);
  void multiplyAlongKeys();
  loop::Value combine(size_t row, loop::Arithmetic op,
                      const std::function<loop::Value(const sym::Expr&, loop::Value, loop::Value)>& function);
  void mixFeatures(const sym::Expr& firstFeature, int64_t features,
                   const std::function<void(size_t, const Sums&)>& take);

  KernelWriter& w_;
  const AttentionPlan& p_;
  const Head& head_;
  sym::Exprs rows_;
  AxisRange keys_;
  bool runsSeldom_;
  int lanes_;
  sym::Expr pitch_;
  /// [row][key]
  loop::Value scores_;
  /// [row][feature], with zeros up to a whole vector.
  loop::Value queries_;
};

}  // namespace kiln::schedule::cpu
