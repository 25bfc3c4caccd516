#pragma once

#include "schedule/gpu/product.h"
#include "schedule/gpu/space.h"

namespace kiln::schedule::gpu {

/// Brings chunks of one factor's lines into the stages of shared memory. Past the last line or the end of the
/// depth, and outside a border, they hold zeros.
class Feed {
 public:
  /// `memory` holds the stages, each of `lineCount` lines from `firstLine` on.
  Feed(KernelWriter& writer, const Product& product, const Operand& operand, const Tiling& tiling,
       const Emitter& scope, const sym::Expr& firstLine, int64_t lineCount, loop::Value memory);

  bool isConstant() const { return operand_.factor.load->tensor->constant.has_value(); }
  bool isContiguous() const { return operand_.contiguous; }
  /// The first line of a stage.
  loop::Value stage(const sym::Expr& number) const;

  /// Starts copies if the operand is contiguous. Otherwise loads into registers, and `deposit` must follow,
  /// which is the first to wait for them.
  void fetch(const sym::Expr& chunk, const sym::Expr& stage);
  void deposit(const sym::Expr& stage);

 private:
  /// One of the thread's vectors of each chunk.
  struct Slot {
    Emitter line;
    sym::Expr vector;
    sym::Expr offset;
    /// The chunk's vectors after this one. If it is negative, the thread has nothing to bring.
    sym::Expr spare;
    sym::Expr linesAfter;
    /// What `fetch` has loaded, and `deposit` is yet to convert.
    std::optional<Point> fetched;
  };

  void copy(const Slot& slot, const sym::Expr& start, const sym::Expr& stage);
  Point gather(const Slot& slot, const sym::Expr& start);
  Point fetchPacked(const Slot& slot, const sym::Expr& vector);

  KernelWriter& w_;
  const Product& product_;
  const Operand& operand_;
  const Tiling& tiling_;
  int64_t lineCount_;
  loop::Value memory_;
  std::vector<Slot> slots_;
};

}  // namespace kiln::schedule::gpu
