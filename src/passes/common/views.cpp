#include "passes/common/views.h"

#include <ranges>
#include <utility>

namespace kiln::passes {

ViewChain::ViewChain(const ir::Builder& builder, ir::Value tensor) : source(std::move(tensor)) {
  constexpr size_t kLongestChain = 12;
  while (views.size() < kLongestChain) {
    const ir::Node* node = builder.producer(source);
    if (node == nullptr || !node->is(ir::Trait::View)) break;
    views.push_back(node);
    source = node->inputs[0];
  }
}

ir::Value ViewChain::replay(ir::Builder& builder) const {
  ir::Value value = source;
  for (const ir::Node* view : std::views::reverse(views))
    value = builder.add(*view->op, {value}, view->attributes);
  return value;
}

}  // namespace kiln::passes
