#include "ops/quantization/quantize.h"

#include "ops/common/broadcast.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/backward.h"
#include "ops/table.h"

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
  const auto [axes, operands] = broadcastOperands(call);
  const DType working = workingType(operands[1].dtype());
  const Scalar steps = ir::apply(Arithmetic::Round, {ir::cast(working, operands[0] / operands[1])});
  return {axes, ir::cast(operands[2].dtype(), steps + ir::cast(working, operands[2]))};
}

Compute defineDequantize(Call& call) {
  checkParameters(call);
  checkSameDType(call[0], call[2]);
  const auto [axes, operands] = broadcastOperands(call);
  const DType working = workingType(operands[1].dtype());
  return {axes,
          (ir::cast(working, operands[0]) - ir::cast(working, operands[2])) * ir::cast(working, operands[1])};
}

Value ofDequantize(const Backward& b) {
  const Term g = b.g();
  return g * (b.x(0).to(g.dtype()) - b.x(2).to(g.dtype()));
}

}  // namespace

const Op kQuantize{
    .name = "quantize",
    .doc = "round(x / scale) + zero, with ties to even, saturated to the integer dtype of zero.",
    .operands = {"x", "scale", "zero"},
    .traits = Trait::Elementwise | Trait::NeedsRounding,
    .compute = defineQuantize};
const Op kDequantize{.name = "dequantize",
                     .doc = "(x - zero) * scale, in float32 or the dtype of the scale if that is wider.",
                     .operands = {"x", "scale", "zero"},
                     .traits = Trait::Elementwise | Trait::NeedsRounding,
                     .compute = defineDequantize,
                     .derivative = ofDequantize};

extern const Family kQuantizations{"Quantisation", {&kQuantize, &kDequantize}};

bool dequantizesWeights(const Node& node) {
  if (!node.is(kDequantize)) return false;
  const Value& weights = node.inputs[0];
  return weights->constant && weights->type.rank() > 1 && isByte(weights->type.dtype);
}

}  // namespace kiln::ops
