#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "kiln/backend.h"

// For libraries that follow a product or a convolution with a bias and an activation.

namespace kiln::driver::backends {

inline bool is(const kiln_node& node, std::string_view op) { return node.op == op; }

/// Nodes that become one step.
struct Fusion {
  const kiln_node* anchor = nullptr;
  const kiln_value* bias = nullptr;
  const kiln_node* activation = nullptr;
  const kiln_value* result = nullptr;
};

struct FusionRules {
  std::function<bool(const kiln_node&)> isAnchor;
  /// The axis of an anchor's result along which it can add a bias.
  std::function<std::optional<int>(const kiln_node& anchor)> biasAxis;
  std::function<bool(const kiln_node& anchor, const kiln_node& activation)> canApply;
};

/// Something, if the node is to be claimed.
std::optional<Fusion> fusionEndingIn(const kiln_node& node, const FusionRules& rules);

/// In an order in which they can run. Throws ModelError for a node that belongs to none, as one in a region
/// that was marked by hand may.
std::vector<Fusion> fusionsOf(const kiln_region& region, const FusionRules& rules);

}  // namespace kiln::driver::backends
