#pragma once

#include "ir/builder.h"

namespace kiln::ops {

/// Running totals along an axis. The last one is the logarithm of the running sum of exponentials.
extern const ir::Op kCumSum, kCumProd, kLogCumSumExp;
/// Applies one of those. An `exclusive` total leaves out its own element; a `reverse` one starts at the end.
ir::Value scan(ir::Builder& builder, const ir::Op& op, const ir::Value& x, int64_t axis,
               bool exclusive = false, bool reverse = false);

}  // namespace kiln::ops
