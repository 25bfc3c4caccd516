#pragma once

#include "ir/builder.h"

// Selections whose size depends on the data. Their builder functions make a size symbol.

namespace kiln::ops {

/// For a bool vector, an i64 vector as long that starts with the positions of its true elements, and their
/// number. The rest of the vector is undefined.
extern const ir::Op kCompact;
/// Just those positions.
ir::Value truePositions(ir::Builder& builder, const ir::Value& mask);

/// For an i64 vector of row-major positions in the attribute "shape", their indices: [rank, positions].
extern const ir::Op kUnravel;
/// The indices of the elements that are not zero: [rank, count].
ir::Value nonZero(ir::Builder& builder, const ir::Value& x);

}  // namespace kiln::ops
