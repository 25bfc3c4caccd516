#pragma once

#include "ir/op.h"

namespace kiln::ops {

/// How a kernel moves over the spatial axes, which follow the batch and channel axes.
/// Each list has one entry per spatial axis, or is empty for steps of 1 and no padding.
struct Window {
  ir::Integers strides;
  ir::Integers dilations;
  sym::Exprs padsBefore;
  sym::Exprs padsAfter;

  /// The window in a node's attributes, with every list filled in. Throws ModelError if it does not suit `x`.
  static Window of(const ir::Attributes& attributes, const ir::Type& x);
  ir::Attributes toAttributes() const;
  /// The declarations of those attributes, after an operator's `own`.
  static std::vector<ir::Parameter> parameters(std::vector<ir::Parameter> own);

  /// How many positions lie from the first to the last of `taps` taps.
  sym::Expr span(size_t axis, const sym::Expr& taps) const { return (taps - 1) * dilations[axis] + 1; }
  /// Which input element a tap of an output element reads. It may lie in the padding.
  sym::Expr position(size_t axis, const sym::Expr& output, const sym::Expr& tap) const {
    return output * strides[axis] + tap * dilations[axis] - padsBefore[axis];
  }
};

/// The indices of a window that moves over an operator's first input. Each list covers the spatial axes.
struct Sweep {
  sym::Exprs outputs;
  sym::Exprs taps;
  /// What is read, and the conditions for it to be inside the input.
  sym::Exprs positions;
  sym::Exprs inside;
};
/// Requires the window to fit at least once. For `ceilMode`, see Pooling.
Sweep sweep(ir::Call& call, const Window& window, std::span<const sym::Expr> kernel, bool ceilMode = false);

/// [batch, channel, spatial...]
sym::Exprs prepend(const sym::Expr& batch, const sym::Expr& channel, sym::Exprs spatial);

/// Conditions for ir::when that hold where every index is inside its size.
sym::Exprs inBounds(std::span<const sym::Expr> indices, std::span<const sym::Expr> shape);

}  // namespace kiln::ops
