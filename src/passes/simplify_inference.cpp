#include "ops/normalize.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace kiln::passes {

ir::Module simplifyInference(const ir::Module& module) {
  return rewrite(module, [](ir::Builder& builder, const ir::Node& node) {
    return node.is(ops::kBatchNorm) ? expand(builder, node) : ir::Values();
  });
}

}  // namespace kiln::passes
