#pragma once

#include "ir/op.h"

// What convolutions and transposed ones share. The operands are data, weights and perhaps a bias.

namespace kiln::ops {

/// Checks the weights against the data, and gives the number of groups.
int64_t checkedGroups(ir::Call& call);
void requireChannels(ir::Call& call, const sym::Expr& expected);

/// A sum in the working type, plus the bias of the channel `output` if there is one.
ir::Scalar withBias(ir::Call& call, const ir::Scalar& sum, const sym::Expr& output);

}  // namespace kiln::ops
