#pragma once

#include "schedule/anchor.h"
#include "schedule/bundles.h"
#include "schedule/emitter.h"
#include "schedule/gpu/tiling.h"

namespace kiln::schedule::gpu {

/// One factor of a product, as lines (its rows or columns) that run along the depth.
struct Operand {
  Factor factor;
  sym::Exprs lines;
  /// Whether wide, aligned pieces of a line can go straight from device memory to shared memory.
  bool contiguous = false;
  /// Set for packed weights, which it decodes. The factor is then only a load of their first word.
  ir::Scalar formula;
};

/// A contraction in the form that the GPU's schedules tile.
struct Product {
  /// Its axes are those of the contraction, and its body holds `reduction`.
  Group group;
  ir::Scalar reduction;
  sym::Exprs batch;
  /// In the order of the left factor's memory. Constant weights are stored in the same order.
  sym::Exprs depth;
  Operand left;
  Operand right;
  /// The type of both factors in shared memory. With u8, the right one holds the bits of i8.
  DType staged = DType::F32;
  bool tensorCores = false;
  /// Of each packed weight, or 0.
  int64_t packedBits = 0;

  static Product of(Plan& plan, const Group& group, const Contraction& contraction);
  /// Its depth is padded to whole lines.
  static Product of(Plan& plan, const PackedProduct& packed);

  Problem problem() const;
  /// "f32 128x768x3072", and the same without the type.
  std::string describe() const;
  std::string describeSizes() const;
};

/// A factor's element as shared memory holds it. Rounding makes no finite number infinite.
ir::Scalar asStaged(DType staged, const ir::Scalar& load);

/// The group with `value` in place of its reduction.
Group withReduction(const Product& product, const ir::Scalar& value);

}  // namespace kiln::schedule::gpu
