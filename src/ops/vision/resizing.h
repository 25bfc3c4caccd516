#pragma once

#include "ops/vision/resize.h"

// Whole resizes, made of the steps in resize.h.

namespace kiln::ops {

extern const ir::Op kResize, kResample;

/// In the words of ONNX's Resize.
struct ResizeMethod {
  std::string_view mode;
  std::string_view transform;
  /// Empty for ONNX's old rule: down when enlarging, and up when shrinking.
  std::string_view rounding;
  /// Not for the mode "nearest".
  Resampling resampling;
};

/// to / from, which is a constant if it is known to be whole.
ir::Value sizeRatio(ir::Builder& builder, const sym::Expr& to, const sym::Expr& from, DType dtype);

/// Reads an axis at `coordinates`, or only repeats its elements if the method and the scale come to that.
ir::Value resizeAxis(ir::Builder& builder, const ir::Value& x, int64_t axis, const AxisResize& resize,
                     const ir::Value& coordinates, const ResizeMethod& method);

}  // namespace kiln::ops
