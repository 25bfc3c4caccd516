#pragma once

#include "schedule/attention/problem.h"
#include "schedule/emitter.h"

namespace kiln::schedule {

/// One head of the keys and the rows that use it: their elements as float32, in terms of four axes.
struct HeadElements {
  explicit HeadElements(const AttentionProblem& problem);

  sym::Exprs headAxes;
  sym::Expr row;
  sym::Expr key;
  sym::Expr keyFeature;
  sym::Expr valueFeature;

  ir::Scalar ofQueries;
  ir::Scalar ofKeys;
  ir::Scalar ofValues;
  /// Null if the node has none. A mask is 0 or 1.
  ir::Scalar ofMask;
  ir::Scalar ofBias;
  ir::Scalar ofLengths;
  ir::Scalar ofOffset;
  /// Of a row in the results.
  sym::Exprs rowIndices;
};

/// The head that the running task works on.
class Head : public HeadElements {
 public:
  Head(KernelWriter& writer, const AttentionProblem& problem, const sym::Expr& number);

  const Emitter& scope() const { return scope_; }
  /// The keys that count.
  const sym::Expr& keyCount() const { return keyCount_; }
  /// The place among the keys of a row's query.
  sym::Expr placeOf(const sym::Expr& rowNumber) const { return offset_ + sym::floorDiv(rowNumber, p_.group); }
  sym::Expr offsetOf(const ir::Scalar& element) const;
  /// Whether neighbours along the axis are neighbours in memory.
  bool runsAlong(const ir::Scalar& element, const sym::Expr& axis) const {
    return sym::strideOf(offsetOf(element), axis) == sym::Expr(1);
  }
  /// The element may be null.
  bool differsByRow(const ir::Scalar& element) const { return element && dependsOn(offsetOf(element), row); }

  /// Whether the window shows a key that is `lead` + `laneLead` after its query. Absent if there is no
  /// window.
  loop::Value isInWindow(const sym::Expr& lead, loop::Value laneLead) const;
  /// The steps from a product to a score: scaling and capping it, and hiding it unless it is seen.
  loop::Value scaled(loop::Value product) const;
  loop::Value hiddenUnless(loop::Value isSeen, loop::Value score) const;
  /// A score from the product of a query and a key. The other values may be absent.
  loop::Value score(loop::Value product, loop::Value isInWindow, loop::Value mask, loop::Value bias) const;

  /// A row, and a vector of its features of the values.
  Emitter atValues(const sym::Expr& rowNumber, const sym::Expr& first, int lanes) const;
  /// `point` has the row and the features.
  void storeResult(Emitter point, loop::Value result) const;
  /// From the highest score, and the sum of the exponentials of the scores less that.
  void storeLogSum(Emitter point, loop::Value highest, loop::Value total) const;

 private:
  KernelWriter& w_;
  const AttentionProblem& p_;
  Emitter scope_;
  sym::Expr keyCount_;
  sym::Expr offset_;
};

/// The load that an element of a head is cast from.
const ir::Scalar& loadOf(const ir::Scalar& element);

}  // namespace kiln::schedule
