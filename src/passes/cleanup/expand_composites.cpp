#include <utility>

#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {

ir::Module expandCompositesIf(const ir::Module& module, bool (*isWanted)(const ir::Node&)) {
  bool hasExpanded = false;
  const Rule expandOnce = [&](ir::Builder& builder, const ir::Node& node) {
    if (node.op->expand == nullptr || !isWanted(node)) return ir::Values();
    hasExpanded = true;
    return expand(builder, node);
  };
  // An expansion may hold composites. Those that a back end has claimed stay.
  ir::Module result = rewrite(module, expandOnce);
  while (std::exchange(hasExpanded, false)) result = rewrite(result, expandOnce);
  return result;
}

ir::Module expandComposites(const ir::Module& module) {
  return expandCompositesIf(module, [](const ir::Node&) { return true; });
}

}  // namespace kiln::passes
