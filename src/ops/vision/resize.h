#pragma once

#include "ir/builder.h"
#include "ops/vision/interpolation.h"

// Resizing goes one axis at a time, through small tables that say where each result comes from. The names of
// transforms and roundings are those of ONNX's Resize.

namespace kiln::ops {

struct AxisResize {
  sym::Expr from;
  sym::Expr to;
  /// Floats of rank 0: about to / from, and the ends of the part that "tf_crop_and_resize" takes.
  ir::Value scale;
  ir::Value start;
  ir::Value end;
};

extern const ir::Op kResizeCoordinates, kNearestPositions, kFilterPositions, kFilterWeights, kWeightedGather;

ir::Value resizeCoordinates(ir::Builder& builder, const AxisResize& resize, std::string_view transform);
ir::Value nearestPositions(ir::Builder& builder, const ir::Value& coordinates, const sym::Expr& size,
                           std::string_view rounding);

struct Resampling {
  Filter filter;
  /// Of rank 0 and at most 1: distances are multiplied by it, which widens the filter.
  ir::Value sharpness;
  /// How many elements on each side of a coordinate take part.
  sym::Expr reach;
  /// Whether elements beyond the ends are left out. Otherwise they repeat the edge.
  bool excludeOutside = false;
};

/// The values of `x` at a vector of coordinates along `axis`, in the dtype of the coordinates.
ir::Value resample(ir::Builder& builder, const ir::Value& x, int64_t axis, const ir::Value& coordinates,
                   const Resampling& options);

}  // namespace kiln::ops
