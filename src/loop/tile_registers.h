#pragma once

#include "loop/builder.h"

namespace kiln::loop {

/// AMX's eight registers, each of 16 rows of 16 words. Emulated, they are an array that plain vector code
/// works on, so that any machine can test the code around them.
class TileRegisters {
 public:
  static constexpr int kRows = 16;
  static constexpr int kWords = 16;

  TileRegisters(Builder& builder, bool isEmulated);

  void zero(int64_t tile);
  /// `pitch` counts the pointer's elements from one row to the next.
  void load(int64_t tile, Value pointer, const sym::Expr& pitch);
  void store(int64_t tile, Value pointer, const sym::Expr& pitch);
  /// sums[row][column] += left[row][k] . right[k][column] for each k, where a word is a pair of bfloat16.
  void multiplyAdd(int64_t sums, int64_t left, int64_t right);
  /// The same where a word is four bytes, unsigned on the left and signed on the right, and sums are i32.
  void multiplyAddBytes(int64_t sums, int64_t left, int64_t right);

 private:
  sym::Expr rowOf(int64_t tile, const sym::Expr& row) const { return (tile * kRows + row) * kWords; }

  Builder& b_;
  /// Absent on real hardware.
  Value words_;
};

}  // namespace kiln::loop
