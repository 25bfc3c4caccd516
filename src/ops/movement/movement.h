#pragma once

#include "ir/builder.h"

// Operators whose every element is a bare load of their one input.

namespace kiln::ops {

/// The same elements in row-major order. `shape` holds true sizes: 0 and -1 have no special meaning.
extern const ir::Op kReshape;
ir::Value reshape(ir::Builder& builder, const ir::Value& x, ir::Shape shape);
/// Reshapes that remove axes of size 1, and that insert them at `axes` of the result.
ir::Value squeeze(ir::Builder& builder, const ir::Value& x, const ir::Integers& axes);
ir::Value unsqueeze(ir::Builder& builder, const ir::Value& x, const ir::Integers& axes);

/// Axis i of the result is axis permutation[i] of `x`.
extern const ir::Op kTranspose;
ir::Value transpose(ir::Builder& builder, const ir::Value& x, const ir::Integers& permutation);

/// result[i] = x[start + i * step] for i below `size`, on every axis. A step may be negative. Nothing is
/// clamped: whatever is read is required to exist.
extern const ir::Op kSlice;
ir::Value slice(ir::Builder& builder, const ir::Value& x, sym::Exprs starts, sym::Exprs steps,
                ir::Shape sizes);
ir::Value sliceAxis(ir::Builder& builder, const ir::Value& x, int64_t axis, const sym::Expr& start,
                    const sym::Expr& size, const sym::Expr& step = 1);

/// The result has exactly `shape`.
extern const ir::Op kBroadcastTo;
ir::Value broadcastTo(ir::Builder& builder, const ir::Value& x, ir::Shape shape);

}  // namespace kiln::ops
