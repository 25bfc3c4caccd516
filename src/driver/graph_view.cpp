#include "driver/graph_view.h"

#include <algorithm>

#include "ir/structure.h"
#include "passes/common/rewriter.h"
#include "runtime/dlpack.h"

namespace kiln::driver {

GraphView::GraphView(const ir::Module& module) : module_(module), uses_(passes::usesIn(module)) {
  mainNodes_ = addBlock(module.main);
  for (const auto& [name, function] : module.functions) addBlock(function.body);
}

std::vector<kiln_node*> GraphView::addBlock(const ir::Block& block) {
  std::vector<kiln_node*> nodes;
  for (const ir::Node& node : block.nodes) {
    if (node.is(ir::kRequire) || node.is(ir::kKill)) continue;
    for (const ir::Block& inner : node.blocks) addBlock(inner);
    nodes.push_back(&addNode(block, node));
  }
  return nodes;
}

kiln_node& GraphView::addNode(const ir::Block& block, const ir::Node& node) {
  std::vector<kiln_attribute>& attributes = attributes_.emplace_back();
  for (const auto& [name, attribute] : node.attributes) attributes.push_back(describe(name, attribute));
  kiln_node& described =
      nodes_.emplace_back(kiln_node{texts_.emplace_back(node.op->name).c_str(), node.origin.c_str(),
                                    list(block, node.inputs), node.inputs.size(), list(block, node.outputs),
                                    node.outputs.size(), attributes.data(), attributes.size(), 0});
  for (const ir::Value& output : node.outputs)
    valueFor(block, output).producer = nodeOf_[output] = &described;
  return described;
}

kiln_value& GraphView::valueFor(const ir::Block& block, const ir::Value& value) {
  const auto [entry, isNew] = values_[&block].try_emplace(value);
  kiln_value& described = entry->second;
  if (!isNew) return described;
  ir::Integers& shape = integers_.emplace_back();
  for (const sym::Expr& size : value->type.shape) {
    shape.push_back(size.isConstant()
                        ? size.offset()
                        : symbolicSizes_.try_emplace(size, -1 - std::ssize(symbolicSizes_)).first->second);
  }
  const auto uses = uses_.find(value);
  described = {.dtype = runtime::toDlpack(value->type.dtype),
               .ndim = static_cast<int>(shape.size()),
               .shape = shape.data(),
               .use_count = uses == uses_.end() ? 0 : static_cast<size_t>(uses->second.count)};
  if (value->constant) {
    described.constant = &tensors_.emplace_back(runtime::describeDlpack(*value->constant, {kDLCPU, 0}));
    constants_[described.constant] = *value->constant;
  }
  return described;
}

const kiln_value* const* GraphView::list(const ir::Block& block, const ir::Values& values) {
  std::vector<const kiln_value*>& described = lists_.emplace_back();
  for (const ir::Value& value : values) described.push_back(&valueFor(block, value));
  return described.data();
}

kiln_attribute GraphView::describe(const std::string& name, const ir::Attribute& attribute) {
  kiln_attribute described{.name = name.c_str()};
  ir::Integers& integers = integers_.emplace_back();
  if (const auto* text = std::get_if<std::string>(&attribute)) described.text = text->c_str();
  if (const auto* dtype = std::get_if<DType>(&attribute))
    described.text = texts_.emplace_back(longName(*dtype)).c_str();
  if (const auto* real = std::get_if<double>(&attribute)) described.real = *real;
  if (const auto* integer = std::get_if<int64_t>(&attribute)) integers = {*integer};
  if (const auto* several = std::get_if<ir::Integers>(&attribute)) integers = *several;
  described.integer_count = integers.size();
  if (const auto* sizes = std::get_if<sym::Exprs>(&attribute)) {
    described.integer_count = sizes->size();
    integers = ir::Type{.shape = *sizes}.staticShape().value_or(ir::Integers());
  }
  if (!integers.empty()) described.integers = integers.data();
  return described;
}

kiln_region GraphView::asRegion() {
  for (kiln_node* node : mainNodes_) node->claimed = 1;
  const ir::Block& main = module_.main;
  return {.inputs = list(main, main.parameters),
          .input_count = main.parameters.size(),
          .nodes = mainNodes_.data(),
          .node_count = mainNodes_.size(),
          .outputs = list(main, main.results),
          .output_count = main.results.size()};
}

std::optional<Tensor> GraphView::constantAt(const DLTensor* described) const {
  const auto found = constants_.find(described);
  return found == constants_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace kiln::driver
