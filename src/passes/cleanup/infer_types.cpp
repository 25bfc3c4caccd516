#include "ir/verifier.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/folding.h"

namespace kiln::passes {

ir::Module inferTypes(const ir::Module& module) {
  if (const auto violation = findViolation(module)) throw ModelError(violation->message);
  return refineIfPossible([&](OpenSizes openSizes) {
    ir::Module result = module;
    Cloner cloner(result, openSizes);
    refineInPlace(result, cloner);
    return result;
  });
}

}  // namespace kiln::passes
