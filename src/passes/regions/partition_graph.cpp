#include "ir/structure.h"
#include "passes/common/clone.h"
#include "passes/regions/region_passes.h"
#include "passes/regions/regions.h"

namespace kiln::passes {
namespace {

using namespace ir;

class Partitioner {
 public:
  explicit Partitioner(const Module& module) : module_(module) {}

  Module run() {
    Module result = transformBlocks(module_, [&](Block block) {
      for (Node& node : block.nodes) {
        if (isBackendRegion(node)) replaceByCall(node);
      }
      return block;
    });
    result.functions.merge(functions_);
    return result;
  }

 private:
  /// The call keeps the region's outputs, and the symbols that it defines.
  void replaceByCall(Node& region) {
    const Captures captures = capturesOf(region.blocks[0]);
    const std::string name = nextName(region.attributes.get<std::string>("backend"));
    Function& function = functions_[name] = outline(module_, region.blocks[0], captures);
    function.attributes = region.attributes;
    region.op = &kCall;
    region.blocks.clear();
    region.inputs.insert(region.inputs.begin(), captures.values.begin(), captures.values.end());
    region.attributes = {{"callee", name}};
    if (!captures.sizes.empty()) region.attributes["sizes"] = captures.sizes;
  }

  std::string nextName(const std::string& backend) {
    while (true) {
      std::string name = fmt::format("{}_{}", backend, counts_[backend]++);
      if (!module_.functions.contains(name)) return name;
    }
  }

  const Module& module_;
  decltype(Module::functions) functions_;
  std::map<std::string, int64_t> counts_;
};

}  // namespace

Module partitionGraph(const Module& module) { return Partitioner(module).run(); }

}  // namespace kiln::passes
