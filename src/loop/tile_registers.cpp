#include "loop/tile_registers.h"

#include <array>

namespace kiln::loop {
namespace {

constexpr int64_t kTileRegisterCount = 8;

/// The two bfloat16 of each word as floats. As in the instruction, a denormal counts as zero.
std::array<Value, 2> halvesOf(Builder& b, Value words) {
  const auto integer = [&](int64_t value) { return b.integer({DType::I32}, value); };
  std::array halves{b.apply(Arithmetic::ShiftLeft, {words, integer(16)}),
                    b.apply(Arithmetic::And, {words, integer(-65536)})};
  for (Value& half : halves) {
    const Value isNormal = b.less(integer(0), b.apply(Arithmetic::And, {half, integer(0x7f800000)}));
    half = b.bitcast(DType::F32, b.select(isNormal, half, integer(0)));
  }
  return halves;
}

}  // namespace

TileRegisters::TileRegisters(Builder& builder, bool isEmulated)
    : b_(builder), words_(isEmulated ? b_.array(DType::I32, kTileRegisterCount * kRows * kWords) : Value()) {}

void TileRegisters::zero(int64_t tile) {
  if (!words_) {
    b_.tile(TileOperation::Zero, {tile});
    return;
  }
  b_.repeat("row", kRows, [&](const sym::Expr& row) {
    b_.store(words_, rowOf(tile, row), b_.integer({DType::I32, kWords}, 0));
  });
}

void TileRegisters::load(int64_t tile, Value pointer, const sym::Expr& pitch) {
  if (!words_) {
    b_.tile(TileOperation::Load, {tile}, pointer, pitch * byteSize(pointer.type.dtype));
    return;
  }
  b_.repeat("row", kRows, [&](const sym::Expr& row) {
    b_.store(words_, rowOf(tile, row),
             b_.load(b_.bitcast(DType::I32, b_.offset(pointer, row * pitch)), 0, kWords));
  });
}

void TileRegisters::store(int64_t tile, Value pointer, const sym::Expr& pitch) {
  if (!words_) {
    b_.tile(TileOperation::Store, {tile}, pointer, pitch * byteSize(pointer.type.dtype));
    return;
  }
  b_.repeat("row", kRows, [&](const sym::Expr& row) {
    b_.store(b_.bitcast(DType::I32, b_.offset(pointer, row * pitch)), 0,
             b_.load(words_, rowOf(tile, row), kWords));
  });
}

void TileRegisters::multiplyAdd(int64_t sums, int64_t left, int64_t right) {
  if (!words_) {
    b_.tile(TileOperation::MultiplyAdd, {sums, left, right});
    return;
  }
  const Value floats = b_.bitcast(DType::F32, words_);
  b_.repeat("row", kRows, [&](const sym::Expr& row) {
    // The instruction sums the even and the odd terms apart, each from zero.
    const Value zero = b_.constant({DType::F32, kWords}, 0);
    const std::array halves{b_.variable(zero), b_.variable(zero)};
    b_.repeat("word", kWords, [&](const sym::Expr& k) {
      const auto terms = halvesOf(b_, b_.load(words_, rowOf(left, row) + k));
      const auto columns = halvesOf(b_, b_.load(words_, rowOf(right, k), kWords));
      for (size_t i = 0; i < 2; ++i)
        b_.write(halves.at(i), b_.mulAdd(terms.at(i), columns.at(i), b_.read(halves.at(i))));
    });
    const Value sum = b_.add(b_.read(halves[0]), b_.read(halves[1]));
    b_.store(floats, rowOf(sums, row), b_.add(b_.load(floats, rowOf(sums, row), kWords), sum));
  });
}

void TileRegisters::multiplyAddBytes(int64_t sums, int64_t left, int64_t right) {
  if (!words_) {
    b_.tile(TileOperation::MultiplyAddBytes, {sums, left, right});
    return;
  }
  b_.repeat("row", kRows, [&](const sym::Expr& row) {
    const Value sum = b_.variable(b_.load(words_, rowOf(sums, row), kWords));
    b_.repeat("word", kWords, [&](const sym::Expr& k) {
      const Value terms = b_.load(b_.bitcast(DType::U8, b_.offset(words_, rowOf(left, row) + k)), 0, 4);
      b_.write(sum, b_.dot(terms, b_.load(words_, rowOf(right, k), kWords), b_.read(sum)));
    });
    b_.store(words_, rowOf(sums, row), b_.read(sum));
  });
}

}  // namespace kiln::loop
