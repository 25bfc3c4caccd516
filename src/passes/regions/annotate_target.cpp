#include <algorithm>

#include "ir/structure.h"
#include "ops/table.h"
#include "passes/regions/region_passes.h"
#include "passes/regions/regions.h"

namespace kiln::passes {

using namespace ir;

Module annotateTarget(const Module& module, const std::string& backend, const Claim& claims) {
  if (backend.empty()) throw InputError("a back end needs a name");
  return transformBlocks(module, [&](Block block) {
    const auto uses = usesIn(block);
    for (size_t position = 0; position < block.nodes.size(); ++position) {
      Node& node = block.nodes[position];
      if (isStructural(*node.op) || !claims(node)) continue;
      node = makeRegion(block, {&position, 1}, uses, {{"backend", backend}});
    }
    return block;
  });
}

Claim claimByName(const std::vector<std::string>& names) {
  std::vector<std::pair<const Op*, std::optional<DType>>> claimed;
  for (const std::string& name : names) {
    const size_t colon = name.find(':');
    const auto dtype = colon == std::string::npos ? std::nullopt : parseDType(name.substr(colon + 1));
    if (colon != std::string::npos && !dtype) throw InputError("{} does not end in a dtype", quote(name));
    claimed.emplace_back(&ops::operatorNamed(name.substr(0, colon)), dtype);
  }
  return [claimed](const Node& node) {
    return std::ranges::any_of(claimed, [&](const auto& entry) {
      return node.op == entry.first && (!entry.second || entry.second == node.outputs[0]->type.dtype);
    });
  };
}

}  // namespace kiln::passes
