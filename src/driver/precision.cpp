#include "driver/precision.h"

#include <algorithm>
#include <optional>

#include "ops/layers/attention.h"
#include "passes/arithmetic/narrow_factors.h"

namespace kiln::driver {
namespace {

Precision precisionOfProducts(const ir::Module& module) {
  bool hasHalves = false;
  forEachNode(module, [&](const ir::Node& node) {
    for (const ir::Value& input : node.inputs)
      hasHalves |= precisionOf(input->type.dtype) != Precision::Highest;
  });
  if (!hasHalves) return Precision::Highest;
  std::optional<Precision> strictest;
  forEachNode(passes::narrowFactors(module), [&](const ir::Node& node) {
    if ((!node.is(ir::Trait::Product) && !node.is(ops::kAttention)) || !isFloat(node.outputs[0]->type.dtype))
      return;
    for (const ir::Value& factor : std::span(node.inputs).first(2))
      strictest = std::min(strictest.value_or(Precision::Medium), precisionOf(factor->type.dtype));
  });
  return strictest.value_or(Precision::Highest);
}

}  // namespace

void applyPrecision(schedule::Machine& machine, Precision asked, const ir::Module& module) {
  if (machine.gpu) {
    if (machine.gpu->tf32) asked = std::max(asked, Precision::High);
    machine.gpu->tf32 = asked != Precision::Highest;
  }
  machine.precision = std::max(asked, precisionOfProducts(module));
}

}  // namespace kiln::driver
