#pragma once

#include <map>
#include <string>
#include <vector>

namespace kiln::schedule {

/// A point at which a schedule had more than one correct way to go on.
struct Decision {
  /// The kind of decision, a space, and the shapes that it is about. Equal work has equal keys.
  std::string key;
  /// The cost model's favourite comes first.
  std::vector<std::string> candidates;
  /// The model's nodes whose launches it affects.
  std::vector<std::string> nodes;
};

/// Lets measurements overrule the cost model, and lists what there is to measure.
struct Choices {
  /// The candidate to take for each key. One that is not on offer is ignored.
  std::map<std::string, std::string> preferred;
  /// Every decision met so far, once for each place.
  std::vector<Decision> decisions;

  /// The position of the candidate to take.
  size_t pick(Decision decision);
  /// A line for each decision: its key and its candidates, with tabs between.
  std::string listDecisions() const;
};

}  // namespace kiln::schedule
