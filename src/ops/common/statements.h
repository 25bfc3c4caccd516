#pragma once

#include "ir/op.h"

// The words in which routines are written. A place is an element of an output or of a local: a load, possibly
// inside binds. It can be read like any scalar, and assigned to.

namespace kiln::ops {

ir::Value addOutput(ir::Routine& routine, ir::Type type);
ir::Value addOutput(ir::Routine& routine, const ir::Compute& initial);
ir::Value addLocal(ir::Routine& routine, ir::Type type);
/// The place of a new local of rank 0.
ir::Scalar addVariable(ir::Routine& routine, DType dtype);

ir::Statement assign(const ir::Scalar& place, const ir::Scalar& value);
ir::Statement ifThen(const ir::Scalar& condition, ir::Statements body, ir::Statements otherwise = {});
/// `body`, with `index` standing for the i64 `value`. It is checked as by ir::bind.
ir::Statement withIndex(const sym::Expr& index, const ir::Scalar& value, ir::Statements body);
ir::Statement forEach(const sym::Expr& index, ir::Statements body);
/// Nested loops, the first index outermost.
ir::Statement forAll(std::span<const sym::Expr> indices, ir::Statements body);
/// Repeats while `condition` holds, but at most `limit` times.
ir::Statement repeatWhile(const ir::Scalar& condition, const sym::Expr& limit, ir::Statements body);
/// Several statements as one.
ir::Statement block(ir::Statements body);

}  // namespace kiln::ops
