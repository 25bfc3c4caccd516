#pragma once

#include <functional>

#include "ir/builder.h"

// What the passes share.

namespace kiln::passes {

/// Sees a node whose inputs are already rewritten. To replace it, a rule adds nodes to the builder and
/// returns values that equal the outputs; to keep it, the rule returns nothing. It may edit a node that it
/// keeps, as long as the types stay right.
using Rule = std::function<ir::Values(ir::Builder&, ir::Node&)>;

/// Applies the rule to each node that has a definition, in order, in nested blocks and functions too, and
/// then removes dead nodes. `kill`s are dropped first. A replacement whose shape is written differently from
/// the original's is reshaped to it.
ir::Module rewrite(const ir::Module& module, const Rule& rule);

/// Adds the nodes that a composite node stands for, and returns its results.
ir::Values expand(ir::Builder& builder, const ir::Node& node);

struct Uses {
  int64_t count = 0;
  /// The last node that has the value as an input, if any does.
  const ir::Node* user = nullptr;
};
/// How the inputs of nodes and the results of blocks use each value, nested blocks included. A `kill` is no
/// use.
std::unordered_map<ir::Value, Uses> usesIn(const ir::Block& block);
std::unordered_map<ir::Value, Uses> usesIn(const ir::Module& module);

/// No pass makes a constant of more bytes than this, except in place of constants that are as large.
constexpr int64_t kSmallConstantBytes = 64 << 10;

}  // namespace kiln::passes
