#pragma once

#include "ir/builder.h"

namespace kiln::ops {

/// result[i] = log(exp(x[0]) + ... + exp(x[i])) along an axis, without overflow.
extern const ir::Op kLogCumSumExp;
ir::Value logCumSumExp(ir::Builder& builder, const ir::Value& x, int64_t axis);

}  // namespace kiln::ops
