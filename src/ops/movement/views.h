#pragma once

#include "ir/builder.h"

// More operators whose every element is a bare load, but which skip or repeat elements.

namespace kiln::ops {

extern const ir::Op kRepeatEach, kDiagonal, kFrames;

ir::Value repeatEach(ir::Builder& builder, const ir::Value& x, int64_t axis, int64_t times,
                     const sym::Expr& size);
ir::Value diagonal(ir::Builder& builder, const ir::Value& x, int64_t first, int64_t second);
ir::Value frames(ir::Builder& builder, const ir::Value& x, int64_t axis, const sym::Expr& length,
                 const sym::Expr& step);

}  // namespace kiln::ops
