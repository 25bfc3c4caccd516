#pragma once

#include "ir/builder.h"

// Padding takes one amount before and one after for every axis. A negative amount removes elements.

namespace kiln::ops {

/// Pads with `value`, which has one element and the dtype of `x`.
extern const ir::Op kPad;
ir::Value pad(ir::Builder& builder, const ir::Value& x, sym::Exprs before, sym::Exprs after,
              const ir::Value& value);

/// Pad with elements of `x`, as NumPy's modes of these names do, after removing what negative amounts remove.
extern const ir::Op kPadReflect, kPadEdge, kPadWrap;
ir::Value padFromInput(ir::Builder& builder, const ir::Op& mode, const ir::Value& x, sym::Exprs before,
                       sym::Exprs after);

}  // namespace kiln::ops
