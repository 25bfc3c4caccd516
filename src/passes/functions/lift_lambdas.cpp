#include "ir/functions.h"
#include "ir/structure.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/clone.h"
#include "passes/common/cloner.h"
#include "passes/functions/function_passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

class Lifter : public Cloner {
 public:
  explicit Lifter(Module& module) : Cloner(module, OpenSizes::Keep), result_(module) {}

 private:
  void copyNode(const Node& node, Builder& builder) override {
    const Node* applied = node.is(kApply) ? builder.producer(copyOf(node.inputs[0])) : nullptr;
    if (node.is(kClosure)) {
      bind(node.outputs[0], lift(node, builder));
    } else if (applied != nullptr && applied->is(kFunction)) {
      const Values arguments(node.inputs.begin() + 1, node.inputs.end());
      adopt(node, callThrough(builder, *applied, copiesOf(arguments)), builder);
    } else {
      Cloner::copyNode(node, builder);
    }
  }

  Value lift(const Node& closure, Builder& builder) {
    const sym::Exprs sizes = renew(closure.defines);
    const Block body = copyBlock(closure.blocks[0], &builder);
    const Captures captures = capturesOf(body, sizes);
    const std::string name = unusedFunctionName(result_, fmt::format("lambda{}", lifted_++));
    const Function& function = result_.functions[name] = outline(result_, body, captures, sizes);
    return addFunction(builder, name, function.signature, captures.values, captures.sizes);
  }

  Module& result_;
  int64_t lifted_ = 0;
};

}  // namespace

Module liftLambdas(const Module& module) {
  Module result = eliminateDeadCode(module);
  Lifter lifter(result);
  copyInPlace(result, lifter);
  return eliminateDeadCode(result);
}

}  // namespace kiln::passes
