#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "kiln/backend.h"
#include "passes/common/rewriter.h"

namespace kiln::driver {

/// A module as kiln/backend.h describes it. The module must outlive the view.
class GraphView {
 public:
  explicit GraphView(const ir::Module& module);
  GraphView(const GraphView&) = delete;
  GraphView& operator=(const GraphView&) = delete;

  /// For a node that has a definition, or a copy of one.
  kiln_node& nodeFor(const ir::Node& node) const { return *nodeOf_.at(node.outputs.at(0)); }
  /// The inputs, nodes and outputs of main, with all nodes claimed. Checks of sizes are left out.
  kiln_region asRegion();
  /// The constant that a kiln_value points to, if it is one of those.
  std::optional<Tensor> constantAt(const DLTensor* described) const;

 private:
  std::vector<kiln_node*> addBlock(const ir::Block& block);
  kiln_node& addNode(const ir::Block& block, const ir::Node& node);
  kiln_value& valueFor(const ir::Block& block, const ir::Value& value);
  const kiln_value* const* list(const ir::Block& block, const ir::Values& values);
  kiln_attribute describe(const std::string& name, const ir::Attribute& attribute);

  const ir::Module& module_;
  const std::unordered_map<ir::Value, passes::Uses> uses_;
  /// Each block has its own, so that a value from around it has no producer.
  std::map<const ir::Block*, std::unordered_map<ir::Value, kiln_value>> values_;
  std::unordered_map<ir::Value, kiln_node*> nodeOf_;
  std::vector<kiln_node*> mainNodes_;
  std::map<sym::Expr, int64_t> symbolicSizes_;
  std::map<const DLTensor*, Tensor> constants_;

  // What the structures point into.
  std::deque<kiln_node> nodes_;
  std::deque<DLTensor> tensors_;
  std::deque<std::string> texts_;
  std::deque<ir::Integers> integers_;
  std::deque<std::vector<const kiln_value*>> lists_;
  std::deque<std::vector<kiln_attribute>> attributes_;
};

}  // namespace kiln::driver
