#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/folding.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {

ir::Module foldConstants(const ir::Module& module) {
  return rewrite(module, [](ir::Builder& /*builder*/, const ir::Node& node) { return foldedOutputs(node); });
}

}  // namespace kiln::passes
