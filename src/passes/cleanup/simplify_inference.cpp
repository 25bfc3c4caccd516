#include <algorithm>

#include "ops/layers/normalize.h"
#include "passes/arithmetic/prerequisites.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {

ir::Module simplifyInference(const ir::Module& module) {
  return rewrite(module, [](ir::Builder& builder, const ir::Node& node) {
    return node.is(ir::Trait::Norm) ? expand(builder, node) : ir::Values();
  });
}

ir::Module exposeChannelScales(const ir::Module& module) {
  return foldConstants(rewrite(foldConstants(module), [](ir::Builder& builder, const ir::Node& node) {
    const auto isConstant = [](const ir::Value& input) { return input->constant.has_value(); };
    const bool isFixed =
        node.is(ops::kBatchNorm) && std::all_of(node.inputs.begin() + 1, node.inputs.end(), isConstant);
    return isFixed ? expand(builder, node) : ir::Values();
  }));
}

}  // namespace kiln::passes
