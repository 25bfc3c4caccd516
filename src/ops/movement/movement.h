#pragma once

#include "ir/builder.h"

// Operators whose every element is a bare load of their one input.

namespace kiln::ops {

extern const ir::Op kReshape, kTranspose, kSlice, kBroadcastTo;

ir::Value reshape(ir::Builder& builder, const ir::Value& x, ir::Shape shape);
/// Reshapes that remove axes of size 1, and that insert them at `axes` of the result.
ir::Value squeeze(ir::Builder& builder, const ir::Value& x, const ir::Integers& axes);
ir::Value unsqueeze(ir::Builder& builder, const ir::Value& x, const ir::Integers& axes);
ir::Value transpose(ir::Builder& builder, const ir::Value& x, const ir::Integers& permutation);
ir::Value slice(ir::Builder& builder, const ir::Value& x, sym::Exprs starts, sym::Exprs steps,
                ir::Shape sizes);
ir::Value sliceAxis(ir::Builder& builder, const ir::Value& x, int64_t axis, const sym::Expr& start,
                    const sym::Expr& size, const sym::Expr& step = 1);
ir::Value broadcastTo(ir::Builder& builder, const ir::Value& x, ir::Shape shape);

}  // namespace kiln::ops
