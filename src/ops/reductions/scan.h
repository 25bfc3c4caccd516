#pragma once

#include "ir/builder.h"

namespace kiln::ops {

extern const ir::Op kCumSum, kCumProd, kLogCumSumExp;

/// Applies one of them. An `exclusive` total leaves out its own element; a `reverse` one starts at the end.
ir::Value scan(ir::Builder& builder, const ir::Op& op, const ir::Value& x, int64_t axis,
               bool exclusive = false, bool reverse = false);

}  // namespace kiln::ops
