#pragma once

#include "ir/op.h"

// NumPy's broadcasting, for the definitions of operators. A dimension broadcasts if it is the constant 1.
// Any other two sizes must be equal, which is checked at run time where it cannot be proven.

namespace kiln::ops {

/// Requires two sizes to be equal and gives the simpler one. The two {} in `message` stand for them.
sym::Expr unifySizes(ir::Call& call, const sym::Expr& a, const sym::Expr& b, const std::string& message);

ir::Shape broadcastShapes(ir::Call& call, const ir::Shape& a, const ir::Shape& b);
/// Requires `from` to broadcast to `to` without changing it.
void requireBroadcastsTo(ir::Call& call, const ir::Shape& from, const ir::Shape& to);

/// The element of `value` that goes with position `axes` of a shape that it broadcasts to.
ir::Scalar loadBroadcast(const ir::Value& value, std::span<const sym::Expr> axes);

/// Indices over the shape that an operator's inputs broadcast to, and each input's element there.
struct BroadcastOperands {
  sym::Exprs axes;
  std::vector<ir::Scalar> operands;
};
BroadcastOperands broadcastOperands(ir::Call& call);

}  // namespace kiln::ops
