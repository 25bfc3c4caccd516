#pragma once

#include "schedule/anchor.h"
#include "schedule/emitter.h"

// A depthwise convolution of bytes, on the instruction that adds four products to each lane. A lane is a
// channel, and its word is one column of the window:
//
//   row 0:  a0 a1 a2 ...
//   row 1:  b0 b1 b2 ...      ->     [a0 b0 c0 .] [a1 b1 c1 .] [a2 b2 c2 .] ...
//   row 2:  c0 c1 c2 ...
//
// Each column is shuffled once, and serves every window of the run that covers it.

namespace kiln::schedule::cpu {

class ByteColumns {
 public:
  /// Absent unless the machine has that instruction, the factors suit it, and the data's channels are
  /// contiguous and its columns evenly spaced. `across` is the tap along the run, if there is one.
  static std::optional<ByteColumns> of(KernelWriter& writer, const ir::Scalar& reduction,
                                       const Window& window, const sym::Expr& along, const sym::Exprs& across,
                                       int lanes);

  /// Up to four rows of the window, at one vector of channels and the start of a run.
  struct Rows {
    std::vector<loop::Value> pointers;
    /// For each tap along the run.
    std::vector<loop::Value> weights;
    loop::Value mask;
  };

  /// `rows` give the other taps their values. A row with a negative guard reads zeros, for `length` outputs.
  Rows locate(std::span<const Emitter> rows, const sym::Exprs& guards, int64_t length, loop::Value mask);
  /// The words that an output of the run has at a tap.
  loop::Value load(const Rows& rows, int64_t output, int64_t tap) const;

 private:
  loop::Value interleave(std::vector<loop::Value> rows) const;

  KernelWriter* w_ = nullptr;
  ir::Scalar data_;
  ir::Scalar weights_;
  sym::Exprs across_;
  int64_t outputStride_ = 0;
  int64_t tapStride_ = 0;
  int lanes_ = 1;
  loop::Value zeros_;
};

}  // namespace kiln::schedule::cpu
