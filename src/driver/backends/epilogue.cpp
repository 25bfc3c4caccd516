#include "driver/backends/epilogue.h"

#include <span>

#include "support/error.h"

namespace kiln::driver::backends {
namespace {

/// The claimed node that computes the value, if nothing else uses that.
const kiln_node* soleFeeder(const kiln_value& value) {
  const bool feeds = value.use_count == 1 && value.producer != nullptr && value.producer->claimed != 0;
  return feeds ? value.producer : nullptr;
}

/// A computed bias could depend on the anchor's region, which would keep the sum out of that region.
bool isBias(const kiln_value& bias, const kiln_value& data, int axis) {
  const int missing = data.ndim - bias.ndim;
  if (bias.producer != nullptr || missing < 0 || missing > axis) return false;
  for (int i = missing; i < data.ndim; ++i) {
    if (bias.shape[i - missing] != (i == axis ? data.shape[axis] : 1)) return false;
  }
  return true;
}

std::optional<Fusion> withoutActivation(const kiln_node& node, const FusionRules& rules) {
  if (rules.isAnchor(node)) return Fusion{&node, nullptr, nullptr, node.outputs[0]};
  if (!is(node, "add") || node.input_count != 2) return std::nullopt;
  for (const int side : {0, 1}) {
    const kiln_node* anchor = soleFeeder(*node.inputs[side]);
    const std::optional<int> axis =
        anchor != nullptr && rules.isAnchor(*anchor) ? rules.biasAxis(*anchor) : std::nullopt;
    if (axis && isBias(*node.inputs[1 - side], *node.inputs[side], *axis))
      return Fusion{anchor, node.inputs[1 - side], nullptr, node.outputs[0]};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Fusion> fusionEndingIn(const kiln_node& node, const FusionRules& rules) {
  if (const std::optional<Fusion> fusion = withoutActivation(node, rules)) return fusion;
  const kiln_node* feeder = node.input_count == 1 ? soleFeeder(*node.inputs[0]) : nullptr;
  const std::optional<Fusion> before = feeder != nullptr ? withoutActivation(*feeder, rules) : std::nullopt;
  if (!before || !rules.canApply(*before->anchor, node)) return std::nullopt;
  return Fusion{before->anchor, before->bias, &node, node.outputs[0]};
}

std::vector<Fusion> fusionsOf(const kiln_region& region, const FusionRules& rules) {
  std::vector<Fusion> fusions;
  for (const kiln_node* node : std::span(region.nodes, region.node_count)) {
    const std::optional<Fusion> fusion = fusionEndingIn(*node, rules);
    if (!fusion) throw ModelError("it does not claim the {} of node {}", node->op, quote(node->origin));
    if (fusion->anchor != node)
      std::erase_if(fusions, [&](const Fusion& part) { return part.anchor == fusion->anchor; });
    fusions.push_back(*fusion);
  }
  return fusions;
}

}  // namespace kiln::driver::backends
