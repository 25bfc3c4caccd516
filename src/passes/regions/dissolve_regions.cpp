#include "ir/structure.h"
#include "passes/common/cloner.h"
#include "passes/regions/region_passes.h"
#include "passes/regions/regions.h"

namespace kiln::passes {
namespace {

using namespace ir;
using Choice = std::function<bool(const Node&)>;

class Dissolver : public Cloner {
 public:
  Dissolver(const Module& module, OpenSizes openSizes, const Choice& chosen)
      : Cloner(module, openSizes), chosen_(chosen) {}

 private:
  void copyNode(const Node& node, Builder& builder) override {
    if (node.is(kRegion) && chosen_(node)) {
      adopt(node, splice(builder, node.blocks[0], copiesOf(node.inputs)), builder);
    } else {
      Cloner::copyNode(node, builder);
    }
  }

  const Choice& chosen_;
};

bool isFused(const Node& region) {
  const auto kind = region.attributes.find("kind");
  return kind != region.attributes.end() && kind->second == Attribute("fused") && !isBackendRegion(region);
}

}  // namespace

Module dissolveRegions(const Module& module, const Choice& chosen) {
  return refineIfPossible([&](OpenSizes openSizes) {
    Module result = module;
    Dissolver dissolver(result, openSizes, chosen);
    copyInPlace(result, dissolver);
    return result;
  });
}

Module defuseOps(const Module& module) { return dissolveRegions(module, isFused); }

}  // namespace kiln::passes
