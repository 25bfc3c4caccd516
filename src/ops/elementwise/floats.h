#pragma once

#include "ops/common/broadcast.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"

namespace kiln::ops {

/// A formula of one float, worked out in float32 at least and rounded once.
template <typename Formula>
ir::Compute mapFloats(ir::Call& call, Formula formula) {
  const auto [axes, operands] = broadcastOperands(call);
  checkFloat(call[0]);
  const DType dtype = operands[0].dtype();
  return {axes, ir::cast(dtype, formula(ir::cast(workingType(dtype), operands[0])))};
}

template <ir::Scalar (*Formula)(const ir::Scalar&)>
ir::Compute activation(ir::Call& call) {
  return mapFloats(call, Formula);
}

}  // namespace kiln::ops
