#pragma once

#include "ir/op.h"

// The derivatives of the operators that move a window. They lie together, since each is made of the others.

namespace kiln::ops {

ir::Value ofConv(const Backward& b);
ir::Value ofConvTranspose(const Backward& b);
ir::Value ofFoldPatches(const Backward& b);
ir::Value ofSumPool(const Backward& b);
ir::Value ofAvgPool(const Backward& b);
ir::Value ofMaxPool(const Backward& b);
ir::Value ofLocalResponseNorm(const Backward& b);

}  // namespace kiln::ops
