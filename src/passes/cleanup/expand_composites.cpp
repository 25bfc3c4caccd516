#include <utility>

#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {

ir::Module expandComposites(const ir::Module& module) {
  bool hasExpanded = false;
  const Rule expandOnce = [&](ir::Builder& builder, const ir::Node& node) {
    if (node.op->expand == nullptr) return ir::Values();
    hasExpanded = true;
    return expand(builder, node);
  };
  // An expansion may hold composites. Those that a back end has claimed stay.
  ir::Module result = rewrite(module, expandOnce);
  while (std::exchange(hasExpanded, false)) result = rewrite(result, expandOnce);
  return result;
}

}  // namespace kiln::passes
