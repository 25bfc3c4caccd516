#pragma once

#include "ir/builder.h"

// Padding takes one amount before and one after for every axis. A negative amount removes elements.

namespace kiln::ops {

extern const ir::Op kPad, kPadReflect, kPadEdge, kPadWrap;

ir::Value pad(ir::Builder& builder, const ir::Value& x, sym::Exprs before, sym::Exprs after,
              const ir::Value& value);
ir::Value padFromInput(ir::Builder& builder, const ir::Op& mode, const ir::Value& x, sym::Exprs before,
                       sym::Exprs after);

}  // namespace kiln::ops
