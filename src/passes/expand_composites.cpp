#include <algorithm>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace kiln::passes {
namespace {

bool hasComposite(const ir::Block& block) {
  return std::ranges::any_of(block.nodes, [](const ir::Node& node) {
    return node.op->expand != nullptr || std::ranges::any_of(node.blocks, hasComposite);
  });
}

ir::Values expandOnce(ir::Builder& builder, const ir::Node& node) {
  return node.op->expand != nullptr ? expand(builder, node) : ir::Values();
}

}  // namespace

ir::Module expandComposites(const ir::Module& module) {
  ir::Module result = rewrite(module, expandOnce);
  while (hasComposite(result.main)) result = rewrite(result, expandOnce);
  return result;
}

}  // namespace kiln::passes
