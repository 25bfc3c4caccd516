#include "passes/common/call_graph.h"

#include <algorithm>

#include "ir/structure.h"

namespace kiln::passes {
namespace {

using Edges = std::map<std::string, Names>;

/// Searches depth first from `root`, and returns what was not `seen` yet in the order of being left.
Names search(const Edges& edges, const std::string& root, std::set<std::string>& seen) {
  Names finished;
  std::vector<std::pair<std::string, size_t>> path;
  if (seen.insert(root).second) path.emplace_back(root, 0);
  while (!path.empty()) {
    auto& [name, position] = path.back();
    const Names& targets = edges.at(name);
    if (position == targets.size()) {
      finished.push_back(name);
      path.pop_back();
    } else if (const std::string& target = targets[position++]; seen.insert(target).second) {
      path.emplace_back(target, 0);
    }
  }
  return finished;
}

}  // namespace

Names functionsUsedIn(const ir::Block& block) {
  Names names;
  forEachNode(block, [&](const ir::Node& node) {
    if (node.is(ir::kCall) || node.is(ir::kFunction)) names.push_back(calleeOf(node));
  });
  return names;
}

std::set<std::string> reachableFrom(const ir::Module& module, Names roots) {
  std::set<std::string> reached;
  while (!roots.empty()) {
    const std::string name = std::move(roots.back());
    roots.pop_back();
    if (!reached.insert(name).second) continue;
    for (std::string& used : functionsUsedIn(module.functions.at(name).body))
      roots.push_back(std::move(used));
  }
  return reached;
}

bool staysCalled(const ir::Function& function) {
  return function.attributes.contains("backend") ||
         function.attributes.get<std::string>("inline", "") == "never";
}

// Kosaraju's algorithm: a search along the reversed edges orders the roots of a second search, each of whose
// trees is then one group of functions that all reach each other.
CallOrder callOrderOf(const ir::Module& module) {
  Edges callees;
  Edges callers;
  for (const auto& [name, function] : module.functions) {
    callers.try_emplace(name);
    callees[name] = functionsUsedIn(function.body);
    for (const std::string& callee : callees[name]) callers[callee].push_back(name);
  }
  Names roots;
  std::set<std::string> seen;
  for (const auto& [name, function] : module.functions) {
    std::ranges::move(search(callers, name, seen), std::back_inserter(roots));
  }
  std::ranges::reverse(roots);
  seen.clear();
  CallOrder order;
  for (const std::string& root : roots) {
    const Names group = search(callees, root, seen);
    if (group.size() > 1 || std::ranges::count(callees[root], root) > 0) {
      order.recursive.insert(group.begin(), group.end());
    }
    order.calleesFirst.insert(order.calleesFirst.end(), group.begin(), group.end());
  }
  return order;
}

}  // namespace kiln::passes
