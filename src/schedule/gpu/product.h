#pragma once

#include "schedule/anchor.h"
#include "schedule/emitter.h"
#include "schedule/gpu/tiling.h"

namespace kiln::schedule::gpu {

/// One factor of a product, as lines (its rows or columns) that run along the depth.
struct Operand {
  Factor factor;
  sym::Exprs lines;
  /// Whether wide, aligned pieces of a line can go straight from device memory to shared memory.
  bool contiguous = false;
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
  /// The type of both factors in shared memory.
  DType staged = DType::F32;
  bool tensorCores = false;

  static Product of(Plan& plan, const Group& group, const Contraction& contraction);

  Problem problem() const;
  /// "f32 128x768x3072"
  std::string describe() const;
};

/// A factor's element as shared memory holds it. Rounding makes no finite number infinite.
ir::Scalar asStaged(DType staged, const ir::Scalar& load);

/// The group with `value` in place of its reduction.
Group withReduction(const Product& product, const ir::Scalar& value);

}  // namespace kiln::schedule::gpu
