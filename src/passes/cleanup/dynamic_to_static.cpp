#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/folding.h"

namespace kiln::passes {

ir::Module dynamicToStatic(const ir::Module& module) {
  // Enough for the tensors in which sizes are worked out. Weights are left to foldConstants.
  constexpr int64_t kMostElements = 64;
  return refineIfPossible([&](OpenSizes openSizes) {
    ir::Module result = module;
    FoldingCloner cloner(result, openSizes, kMostElements);
    refineInPlace(result, cloner);
    return result;
  });
}

}  // namespace kiln::passes
