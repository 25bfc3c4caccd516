#include "passes/regions/node_groups.h"

#include <algorithm>
#include <deque>
#include <queue>
#include <unordered_set>
#include <utility>

#include "ir/structure.h"

namespace kiln::passes {
namespace {

using namespace ir;

std::set<sym::Expr> symbolsUsedBy(const Node& outer) {
  std::set<sym::Expr> symbols;
  const auto collect = [&](const Node& node) {
    for (const Value& value : node.inputs) collectSymbols(value->type, symbols);
    for (const Value& value : node.outputs) collectSymbols(value->type, symbols);
    for (const auto& [name, attribute] : node.attributes) {
      const auto* exprs = std::get_if<sym::Exprs>(&attribute);
      for (size_t i = 0; exprs != nullptr && i < exprs->size(); ++i)
        sym::collectSymbols((*exprs)[i], symbols);
    }
    if (node.is(kLoop)) sym::collectSymbols(sym::extentOf(node.defines[0]), symbols);
  };
  collect(outer);
  for (const Block& block : outer.blocks) forEachNode(block, collect);
  return symbols;
}

void sortAndDeduplicate(std::vector<size_t>& list) {
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

}  // namespace

/// Goes breadth first from one group towards another, an edge at a time and the newest edges first.
class NodeGroups::Search {
 public:
  Search(NodeGroups& groups, std::vector<size_t> Entry::* edges, size_t start, size_t goal)
      : groups_(groups), edges_(edges), start_(start), goal_(goal) {
    open(start);
  }

  bool isOver() const { return open_.empty(); }

  /// Follows one more edge. True if that completes a way through some third group.
  bool step(const Search& opposite) {
    auto& [group, left] = open_.front();
    if (left == 0) {
      open_.pop_front();
      return false;
    }
    std::vector<size_t>& edges = groups_.entries_[group].*edges_;
    const size_t next = groups_.groupOf(edges[--left]);
    if (next == group) {
      // Merging has made this an inner edge, which no later search needs to see.
      edges[left] = edges.back();
      edges.pop_back();
      return false;
    }
    if (next == goal_) return group != start_;
    if (edges_ == &Entry::before) {
      // What comes before the goal cannot lead back to it. Noting this saves the next search the same walk.
      std::optional<size_t>& descendant = groups_.entries_[next].descendant;
      if (descendant && groups_.groupOf(*descendant) == goal_) return false;
      descendant = start_;
    }
    if (seen_.insert(next).second) open(next);
    return opposite.seen_.contains(next);
  }

 private:
  void open(size_t group) { open_.emplace_back(group, (groups_.entries_[group].*edges_).size()); }

  NodeGroups& groups_;
  std::vector<size_t> Entry::* edges_;
  size_t start_;
  size_t goal_;
  /// Groups, with how many of their edges are still to follow.
  std::deque<std::pair<size_t, size_t>> open_;
  std::unordered_set<size_t> seen_;
};

std::vector<size_t> NodeGroups::add(const Node& node) {
  const size_t position = entries_.size();
  std::vector<size_t> producers;
  forEachUse(node, [&](const Value& value) {
    if (const auto found = producers_.find(value); found != producers_.end())
      producers.push_back(found->second);
  });
  sortAndDeduplicate(producers);
  std::vector<size_t> before = producers;
  for (const sym::Expr& symbol : symbolsUsedBy(node)) {
    if (const auto found = symbols_.find(symbol); found != symbols_.end()) before.push_back(found->second);
    if (node.is(kRequire)) symbols_[symbol] = position;
  }
  sortAndDeduplicate(before);
  for (const size_t earlier : before) entries_[groupOf(earlier)].after.push_back(position);
  entries_.push_back({position, std::move(before), {}});
  for (const Value& output : node.outputs) producers_[output] = position;
  for (const sym::Expr& symbol : node.defines) symbols_[symbol] = position;
  return producers;
}

void NodeGroups::joinProducer(size_t producer) {
  const size_t from = groupOf(producer);
  const size_t to = groupOf(entries_.size() - 1);
  if (from != to && !hasDetour(from, to)) merge(from, to);
}

bool NodeGroups::joinIndependent(size_t other) {
  const size_t from = groupOf(other);
  const size_t to = entries_.size() - 1;
  const auto isInGroup = [&](size_t node) { return groupOf(node) == from; };
  if (std::ranges::any_of(entries_[to].before, isInGroup) || hasDetour(from, to)) return false;
  merge(from, to);
  return true;
}

std::vector<std::vector<size_t>> NodeGroups::inOrder() {
  std::vector<std::vector<size_t>> members(entries_.size());
  std::vector<size_t> waitsFor(entries_.size());
  for (size_t node = 0; node < entries_.size(); ++node) {
    members[groupOf(node)].push_back(node);
    for (const size_t later : entries_[node].after)
      waitsFor[groupOf(later)] += groupOf(later) != node ? 1 : 0;
  }
  // The first nodes of the groups that can run.
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t group = 0; group < entries_.size(); ++group) {
    if (!members[group].empty() && waitsFor[group] == 0) ready.push(members[group].front());
  }
  std::vector<std::vector<size_t>> ordered;
  while (!ready.empty()) {
    const size_t group = groupOf(ready.top());
    ready.pop();
    ordered.push_back(std::move(members[group]));
    for (const size_t later : entries_[group].after) {
      const size_t next = groupOf(later);
      if (next != group && --waitsFor[next] == 0) ready.push(members[next].front());
    }
  }
  ensure(std::ranges::all_of(members, &std::vector<size_t>::empty), "groups of nodes form a cycle");
  return ordered;
}

size_t NodeGroups::groupOf(size_t node) {
  while (entries_[node].leader != node) {
    size_t& leader = entries_[node].leader;
    node = leader = entries_[leader].leader;
  }
  return node;
}

/// Searching from both ends in turn costs only as much as the cheaper end, which is mostly a few steps.
bool NodeGroups::hasDetour(size_t from, size_t to) {
  Search forward(*this, &Entry::after, from, to);
  Search backward(*this, &Entry::before, to, from);
  while (!forward.isOver() && !backward.isOver()) {
    if (forward.step(backward) || backward.step(forward)) return true;
  }
  return false;
}

void NodeGroups::merge(size_t first, size_t second) {
  entries_[second].leader = first;
  for (const auto edges : {&Entry::before, &Entry::after}) {
    std::vector<size_t>& kept = entries_[first].*edges;
    std::vector<size_t> added = std::exchange(entries_[second].*edges, {});
    if (kept.size() < added.size()) kept.swap(added);
    kept.insert(kept.end(), added.begin(), added.end());
  }
}

}  // namespace kiln::passes
