#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/call_graph.h"
#include "passes/functions/function_passes.h"

namespace kiln::passes {

ir::Module removeUnusedFunctions(const ir::Module& module) {
  ir::Module result = eliminateDeadCode(module);
  const std::set<std::string> used = reachableFrom(result, functionsUsedIn(result.main));
  std::erase_if(result.functions, [&](const auto& entry) { return !used.contains(entry.first); });
  return result;
}

}  // namespace kiln::passes
