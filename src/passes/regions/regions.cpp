#include "passes/regions/regions.h"

#include "ir/structure.h"
#include "passes/cleanup/cleanup_passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

Block transformNested(Block block, const std::function<Block(Block)>& transform) {
  for (Node& node : block.nodes) {
    if (isBackendRegion(node)) continue;
    for (Block& inner : node.blocks) inner = transformNested(std::move(inner), transform);
  }
  return transform(std::move(block));
}

/// Moves nodes into a region. The values that they make, and those that they take, get new ones inside it.
class RegionWriter {
 public:
  explicit RegionWriter(Node& region) : region_(region), body_(region.blocks.emplace_back()) {}

  void add(Node node) {
    for (Value& input : node.inputs) input = inside(input);
    if (!node.is(kRegion)) {
      for (Value& output : node.outputs) {
        Value& renamed = renamed_[output];
        renamed = makeValue(output->type);
        output = renamed;
      }
      body_.nodes.push_back(std::move(node));
      return;
    }
    Block& block = node.blocks[0];
    for (size_t i = 0; i < node.inputs.size(); ++i) renamed_[block.parameters[i]] = node.inputs[i];
    rename(block);
    for (size_t i = 0; i < node.outputs.size(); ++i) renamed_[node.outputs[i]] = block.results[i];
    for (Node& inner : block.nodes) body_.nodes.push_back(std::move(inner));
  }

  void giveOut(const Value& value) {
    body_.results.push_back(renamed_.at(value));
    region_.outputs.push_back(value);
  }

 private:
  Value inside(const Value& value) {
    if (value->constant) return value;
    Value& renamed = renamed_[value];
    if (!renamed) {
      renamed = body_.parameters.emplace_back(makeValue(value->type));
      region_.inputs.push_back(value);
    }
    return renamed;
  }

  void rename(Values& values) const {
    for (Value& value : values) {
      if (const auto found = renamed_.find(value); found != renamed_.end()) value = found->second;
    }
  }

  void rename(Block& block) const {
    for (Node& node : block.nodes) {
      rename(node.inputs);
      for (Block& inner : node.blocks) rename(inner);
    }
    rename(block.results);
  }

  Node& region_;
  Block& body_;
  std::unordered_map<Value, Value> renamed_;
};

}  // namespace

bool isBackendRegion(const Node& node) { return node.is(kRegion) && node.attributes.contains("backend"); }

Module transformBlocks(const Module& module, const std::function<Block(Block)>& transform) {
  Module result = eliminateDeadCode(module);
  result.main = transformNested(std::move(result.main), transform);
  for (auto& [name, function] : result.functions) {
    if (!function.attributes.contains("backend"))
      function.body = transformNested(std::move(function.body), transform);
  }
  return result;
}

Node makeRegion(const Block& block, std::span<const size_t> members,
                const std::unordered_map<Value, Uses>& uses, Attributes attributes) {
  Node region{
      .op = &kRegion, .attributes = std::move(attributes), .origin = block.nodes[members.front()].origin};
  RegionWriter writer(region);
  std::unordered_map<Value, int64_t> usesInside;
  for (const size_t member : members) {
    forEachUse(block.nodes[member], [&](const Value& value) { ++usesInside[value]; });
    writer.add(block.nodes[member]);
  }
  for (const size_t member : members) {
    for (const Value& output : block.nodes[member].outputs) {
      const auto found = uses.find(output);
      if (found != uses.end() && found->second.count > usesInside[output]) writer.giveOut(output);
    }
  }
  return region;
}

}  // namespace kiln::passes
