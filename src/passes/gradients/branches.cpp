#include <array>

#include "ir/control_flow.h"
#include "passes/common/clone.h"
#include "passes/gradients/differentiator.h"

namespace kiln::passes::reverse_mode {

using namespace ir;

Contributions throughIf(Differentiator& differentiator, Builder& builder, const Node& node,
                        const Values& seeds, const Active& active) {
  const Values candidates = activeUses(node, active);
  std::array branches{Builder(&builder), Builder(&builder)};
  std::array<Values, 2> gradients;
  for (size_t side = 0; side < 2; ++side) {
    const Block forward = cloneBlock(differentiator.module(), node.blocks[side]);
    gradients[side] = differentiator.backpropagate(branches[side], forward, seeds, candidates);
  }
  Values sources;
  std::array<Values, 2> results;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (!gradients[0][i] && !gradients[1][i]) continue;
    sources.push_back(candidates[i]);
    for (size_t side = 0; side < 2; ++side) {
      results[side].push_back(orZeros(branches[side], gradients[side][i], candidates[i]->type));
    }
  }
  if (sources.empty()) return {};
  Block then = branches[0].finish({}, results[0]);
  return {sources, addIf(builder, node.inputs[0], std::move(then), branches[1].finish({}, results[1]))};
}

}  // namespace kiln::passes::reverse_mode
