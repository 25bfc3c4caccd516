#include "ops/constants.h"
#include "ops/conv.h"
#include "ops/pad.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "sym/bounds.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// Cropping does not count: the convolution's own padding would bring back what it removed.
bool addsSpatialZeros(const Node* node) {
  if (node == nullptr || !node->is(ops::kPad) || ops::soleElement(node->inputs[1]) != 0.0) return false;
  for (const char* side : {"before", "after"}) {
    const auto& amounts = node->attributes.get<sym::Exprs>(side);
    for (size_t axis = 0; axis < amounts.size(); ++axis) {
      if (axis < 2 ? amounts[axis] != 0 : !sym::provesNonNegative(amounts[axis])) return false;
    }
  }
  return true;
}

void absorb(const Node& pad, Node& conv) {
  ops::Window window = ops::Window::of(conv.attributes, conv.inputs[0]->type);
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    window.padsBefore[axis] += pad.attributes.get<sym::Exprs>("before")[axis + 2];
    window.padsAfter[axis] += pad.attributes.get<sym::Exprs>("after")[axis + 2];
  }
  for (auto& [name, attribute] : window.toAttributes()) conv.attributes[name] = std::move(attribute);
  conv.inputs[0] = pad.inputs[0];
}

}  // namespace

Module foldExplicitPadding(const Module& module) {
  return rewrite(module, [](Builder& builder, Node& node) {
    while (node.is(ops::kConv) && addsSpatialZeros(builder.producer(node.inputs[0]))) {
      absorb(*builder.producer(node.inputs[0]), node);
    }
    return Values();
  });
}

}  // namespace kiln::passes
