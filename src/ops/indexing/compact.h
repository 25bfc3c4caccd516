#pragma once

#include "ir/builder.h"

// Selections whose size depends on the data. Their builder functions make a size symbol.

namespace kiln::ops {

extern const ir::Op kCompact, kUnravel;

/// The positions of the true elements of a bool vector.
ir::Value truePositions(ir::Builder& builder, const ir::Value& mask);

/// The indices of the elements that are not zero: [rank, count].
ir::Value nonZero(ir::Builder& builder, const ir::Value& x);

}  // namespace kiln::ops
