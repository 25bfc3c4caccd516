#pragma once

#include "ir/builder.h"

// More operators whose every element is a bare load, but which skip or repeat elements.

namespace kiln::ops {

/// result[i] = x[i / times] along `axis`, for i below `size`.
extern const ir::Op kRepeatEach;
ir::Value repeatEach(ir::Builder& builder, const ir::Value& x, int64_t axis, int64_t times,
                     const sym::Expr& size);

/// The elements whose indices along two axes agree. The result lacks the second axis.
extern const ir::Op kDiagonal;
ir::Value diagonal(ir::Builder& builder, const ir::Value& x, int64_t first, int64_t second);

/// result[frame, i] = x[frame * step + i] in the place of `axis`, for all frames of `length` that fit.
extern const ir::Op kFrames;
ir::Value frames(ir::Builder& builder, const ir::Value& x, int64_t axis, const sym::Expr& length,
                 const sym::Expr& step);

}  // namespace kiln::ops
