#include "schedule/requirements.h"

#include <algorithm>

#include "ir/structure.h"

namespace kiln::schedule {
namespace {

std::set<sym::Expr> symbolsOf(const ir::Requirement& requirement) {
  std::set<sym::Expr> symbols;
  sym::collectSymbols(requirement.slack, symbols);
  for (const sym::Expr& detail : requirement.details) sym::collectSymbols(detail, symbols);
  return symbols;
}

}  // namespace

void checkRequirementsFirst(std::vector<Step>& steps) {
  // Each slot holds one step, and the requirements that can be checked once it has run.
  std::vector<std::vector<Step>> slots(1);
  std::map<sym::Expr, size_t> definedIn;
  for (Step& step : steps) {
    const auto* unfused = std::get_if<Unfused>(&step);
    if (unfused != nullptr && unfused->node->is(ir::kRequire)) {
      size_t slot = 0;
      for (const sym::Expr& symbol : symbolsOf(requirementOf(*unfused->node)))
        slot = std::max(slot, definedIn[symbol]);
      slots[slot].push_back(std::move(step));
      continue;
    }
    if (unfused != nullptr) {
      for (const sym::Expr& symbol : unfused->node->defines) definedIn[symbol] = slots.size();
    }
    slots.emplace_back().push_back(std::move(step));
  }
  steps.clear();
  for (std::vector<Step>& slot : slots) std::ranges::move(slot, std::back_inserter(steps));
}

}  // namespace kiln::schedule
