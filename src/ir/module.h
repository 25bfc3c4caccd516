#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/op.h"

namespace kiln::ir {

struct Node;

/// Nodes in an order in which they can run. A nested block may use the values and symbols around it.
struct Block {
  Values parameters;
  std::vector<Node> nodes;
  Values results;
};

struct Node {
  const Op* op = nullptr;
  Values inputs;
  Attributes attributes;
  Values outputs;
  /// The name of the model's node that this came from.
  std::string origin;
  /// Only the operators of structure.h have blocks or define symbols.
  std::vector<Block> blocks;
  sym::Exprs defines;

  bool is(const Op& other) const { return op == &other; }
};

/// A whole model. Each dimension of an input is a constant or a bare size symbol, which it defines.
struct Module {
  Block main;
  std::vector<std::string> outputNames;

  const Values& inputs() const { return main.parameters; }
};

/// The meaning of a node whose operator has that kind of definition.
Compute computeOf(const Node& node);
Routine routineOf(const Node& node);

/// Calls `visitor` on the node's inputs and on every value that its blocks use, once per use.
void forEachUse(const Node& node, const std::function<void(const Value&)>& visitor);

}  // namespace kiln::ir
