#include "ops/quantization/quantize.h"

#include "ops/common/broadcast.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"

namespace kiln::ops {

using namespace ir;

namespace {

void checkParameters(Call& call) {
  checkFloat(call[1]);
  if (!isInteger(call[2]->type.dtype))
    throw ModelError("needs quantised integers, not {}", shortName(call[2]->type.dtype));
}

Compute defineQuantize(Call& call) {
  checkParameters(call);
  const auto [axes, operands] = broadcastOperands(call, 3);
  const DType working = workingType(operands[1].dtype());
  const Scalar steps = ir::apply(Arithmetic::Round, {ir::cast(working, operands[0] / operands[1])});
  return {axes, ir::cast(operands[2].dtype(), steps + ir::cast(working, operands[2]))};
}

Compute defineDequantize(Call& call) {
  checkParameters(call);
  checkSameDType(call[0], call[2]);
  const auto [axes, operands] = broadcastOperands(call, 3);
  const DType working = workingType(operands[1].dtype());
  return {axes,
          (ir::cast(working, operands[0]) - ir::cast(working, operands[2])) * ir::cast(working, operands[1])};
}

}  // namespace

const Op kQuantize{"quantize", defineQuantize};
const Op kDequantize{"dequantize", defineDequantize};

bool dequantizesWeights(const Node& node) {
  if (!node.is(kDequantize)) return false;
  const Value& weights = node.inputs[0];
  return weights->constant && weights->type.rank() > 1 && isByte(weights->type.dtype);
}

}  // namespace kiln::ops
