#pragma once

#include <optional>
#include <vector>

#include "ir/module.h"

namespace kiln::schedule {

/// What fusion needs to know about a node before it decides anything.
struct NodeFacts {
  enum class Role : uint8_t {
    Unfused,      ///< Has no Compute, or is a concatenation.
    View,         ///< A bare load, or no load: free to repeat.
    Elementwise,  ///< Any other Compute without a reduction.
    Reduction,
    Anchor,
  };

  Role role = Role::Unfused;
  ir::Compute compute;
  /// For an anchor.
  size_t vectorAxis = 0;
  /// The anchor all of whose uses lead through this node, by way of elementwise nodes of the same size.
  std::optional<size_t> closesAnchor;
  /// For a statistic of rows, such as a mean: the number of elements in a row.
  std::optional<sym::Expr> rowLength;
};

/// One entry for each node of the block.
std::vector<NodeFacts> gatherFacts(const ir::Block& block);

}  // namespace kiln::schedule
