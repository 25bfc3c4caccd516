#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/module.h"

namespace kiln::passes {

/// Gathers the nodes of a block without `kill`s into groups that can each run as a whole. A node depends on
/// those that make its values and its symbols, and on the checks of those symbols.
/// Nodes go by their position, and are added in order. Each starts in a group of its own.
class NodeGroups {
 public:
  /// Returns the nodes whose values this one uses.
  std::vector<size_t> add(const ir::Node& node);

  /// Merges the newest node's group with that of a node whose value it uses, unless that makes a cycle.
  void joinProducer(size_t producer);
  /// Puts the newest node, which is still alone, into the group of another, unless it depends on that group.
  bool joinIndependent(size_t other);

  /// All groups in an order in which they can run, close to that of the block. Each lists its nodes in order.
  std::vector<std::vector<size_t>> inOrder();

 private:
  /// For the node that stands for a group, these hold the edges of all its nodes.
  struct Entry {
    size_t leader = 0;
    std::vector<size_t> before;
    std::vector<size_t> after;
    /// A node whose group is known to come after this one.
    std::optional<size_t> descendant;
  };
  class Search;

  size_t groupOf(size_t node);
  bool hasDetour(size_t from, size_t to);
  void merge(size_t first, size_t second);

  std::vector<Entry> entries_;
  std::unordered_map<ir::Value, size_t> producers_;
  /// The last node that defines or checks each.
  std::map<sym::Expr, size_t> symbols_;
};

}  // namespace kiln::passes
