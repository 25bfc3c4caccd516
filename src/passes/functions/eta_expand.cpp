#include "ir/functions.h"
#include "ir/structure.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/cloner.h"
#include "passes/functions/function_passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

class Expander : public Cloner {
 public:
  explicit Expander(const Module& module) : Cloner(module, OpenSizes::Keep) {}

 private:
  void copyNode(const Node& node, Builder& builder) override {
    Cloner::copyNode(node, builder);
    if (!node.is(kFunction)) return;
    const Value function = copyOf(node.outputs[0]);
    const Signature signature = substitute(*function->type.function, {});
    Values parameters;
    for (const Type& type : signature.parameters) parameters.push_back(makeValue(type));
    Builder body(&builder);
    const Values results = callThrough(body, *builder.producer(function), parameters);
    bind(node.outputs[0], addClosure(builder, body.finish(parameters, results), signature.sizes));
  }
};

}  // namespace

Module etaExpand(const Module& module) {
  Module result = module;
  Expander expander(result);
  copyInPlace(result, expander);
  return eliminateDeadCode(result);
}

}  // namespace kiln::passes
