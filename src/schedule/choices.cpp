#include "schedule/choices.h"

#include <algorithm>

namespace kiln::schedule {

size_t Choices::pick(Decision decision) {
  if (decision.candidates.size() < 2) return 0;
  const Decision& added = decisions.emplace_back(std::move(decision));
  const auto preference = preferred.find(added.key);
  if (preference == preferred.end()) return 0;
  const auto found = std::ranges::find(added.candidates, preference->second);
  return found == added.candidates.end() ? 0 : found - added.candidates.begin();
}

std::string Choices::listDecisions() const {
  std::string text;
  for (const Decision& decision : decisions) {
    text += decision.key;
    for (const std::string& candidate : decision.candidates) text += '\t' + candidate;
    text += '\n';
  }
  return text;
}

}  // namespace kiln::schedule
