#include <unordered_map>

#include "ir/structure.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/functions/function_passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

Block withKills(const Block& block) {
  // A lifetime that ends at position p ends just before node p.
  Values defined = block.parameters;
  std::unordered_map<Value, size_t> ends;
  for (size_t i = 0; i < block.nodes.size(); ++i) {
    forEachUse(block.nodes[i], [&](const Value& value) { ends[value] = i + 1; });
    for (const Value& output : block.nodes[i].outputs) ends[defined.emplace_back(output)] = i + 1;
  }
  for (const Value& result : block.results) ends[result] = block.nodes.size() + 1;
  std::vector<Values> ending(block.nodes.size() + 2);
  for (const Value& value : defined) ending[ends[value]].push_back(value);

  Block result{block.parameters, {}, block.results};
  for (size_t i = 0; i <= block.nodes.size(); ++i) {
    for (const Value& value : ending[i]) result.nodes.push_back({.op = &kKill, .inputs = {value}});
    if (i == block.nodes.size()) break;
    Node& node = result.nodes.emplace_back(block.nodes[i]);
    for (Block& inner : node.blocks) inner = withKills(inner);
  }
  return result;
}

}  // namespace

Module manifestLifetimes(const Module& module) {
  return transformBodies(eliminateDeadCode(module), withKills);
}

}  // namespace kiln::passes
