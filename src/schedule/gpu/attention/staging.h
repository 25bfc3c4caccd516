#pragma once

#include "schedule/attention/head.h"
#include "schedule/gpu/attention/band_tiling.h"

namespace kiln::schedule::gpu {

/// Brings lines of a head's queries, keys or values into shared memory.
class LineStager {
 public:
  /// `element` is the head's, over the axes `line` and `feature`. `memory` has room for `count` lines.
  LineStager(KernelWriter& writer, const Head& head, ir::Scalar element, sym::Expr line, sym::Expr feature,
             StagedLines form, int64_t count, loop::Value memory);

  loop::Value memory() const { return memory_; }
  /// Takes the lines from `first` on, with zeros in place of all after the first `present`. They are there
  /// once the copies have been awaited, after a barrier.
  void start(const sym::Expr& first, const sym::Expr& present) const;

 private:
  bool canCopy() const;
  void copy(const sym::Expr& first, const sym::Expr& present) const;
  void convert(const sym::Expr& first, const sym::Expr& present) const;

  KernelWriter& w_;
  const Head& head_;
  ir::Scalar element_;
  sym::Expr line_;
  sym::Expr feature_;
  StagedLines form_;
  int64_t count_;
  loop::Value memory_;
};

}  // namespace kiln::schedule::gpu
