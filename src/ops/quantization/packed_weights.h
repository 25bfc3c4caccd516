#pragma once

#include "ir/builder.h"
#include "support/padding.h"

// Quantised weights in the one form that is both multiplied and looked up. passes/weights makes it.

namespace kiln::ops {

extern const ir::Op kQuantizedMatMul, kPackedMatMul, kPackedGather;

/// A weight is (code - zero) * step * scale. A *group* of terms has one scale. If there are steps, each
/// *block* of a group has a step and a zero, and (code - zero) * step fits a signed byte. Otherwise the step
/// is 1, and the group has one zero.
///
///   for panel of 32 columns:
///     for group:
///       the columns' scales
///       their zeros, or for each block their bytes of (step - 1) * 16 + zero
///       for line of 8 terms:
///         8 bits: each column's word of terms 0 to 3, and then each column's word of terms 4 to 7
///         4 bits: each column's word, whose byte i has term i in its low half and i + 4 in its high one
///         6 bits: the same, and after two lines a word whose byte i has the tops of terms i, i + 4 and so on
/// Groups are padded to whole lines, the depth to whole groups, and the columns to whole panels.
struct PackedLayout {
  static constexpr int64_t kPanelColumns = 32;
  static constexpr int64_t kLineTerms = 8;
  static constexpr int64_t kWordBytes = 4;
  /// The sum of a group's bytes fits 16 bits, and so does half that of a block's bytes times 4-bit codes.
  static constexpr int64_t kMostGroupTerms = 256;
  static constexpr int64_t kMostBlockTerms = 32;
  static constexpr int64_t kMostStep = 16;

  enum class Zeros : uint8_t { Middle, Bytes, Floats, WithSteps };

  int64_t columns = 0;
  int64_t depth = 0;
  int64_t bits = 0;
  int64_t group = 0;
  /// 0 without steps.
  int64_t block = 0;
  DType scales = DType::F32;
  Zeros zeros = Zeros::Middle;

  /// Throws ModelError if the attributes describe none.
  static PackedLayout of(const ir::Attributes& attributes);
  ir::Attributes attributes() const;

  bool hasSteps() const { return zeros == Zeros::WithSteps; }
  int64_t middleCode() const { return int64_t{1} << (bits - 1); }
  int64_t panels() const { return roundUp(columns, kPanelColumns) / kPanelColumns; }
  int64_t groups() const { return roundUp(depth, group) / group; }
  /// Of one group.
  int64_t lines() const { return roundUp(group, kLineTerms) / kLineTerms; }
  int64_t blocks() const { return hasSteps() ? group / block : 1; }

  /// In bytes, from the start of a group.
  int64_t zerosAt() const { return kPanelColumns * byteSize(scales); }
  int64_t codesAt() const;
  int64_t lineBytes() const { return kPanelColumns * bits; }
  int64_t groupBytes() const { return codesAt() + lines() * lineBytes(); }
  int64_t panelBytes() const { return groups() * groupBytes(); }
};

}  // namespace kiln::ops
