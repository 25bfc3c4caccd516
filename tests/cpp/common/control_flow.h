#pragma once

#include "ir/builder.h"
#include "ir/structure.h"

namespace kiln::test {

using Branch = std::function<ir::Value(ir::Builder&)>;

/// An `if` with one output, each of whose sizes is a new symbol where the branches disagree.
inline ir::Value addIf(ir::Builder& builder, const ir::Value& condition, const Branch& then,
                       const Branch& otherwise) {
  ir::Node node{.op = &ir::kIf, .inputs = {condition}};
  for (const Branch& branch : {then, otherwise}) {
    ir::Builder inner(&builder);
    const ir::Value result = branch(inner);
    node.blocks.push_back(inner.finish({}, {result}));
  }
  ir::Type type = node.blocks[0].results[0]->type;
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] == node.blocks[1].results[0]->type.shape[axis]) continue;
    type.shape[axis] = node.defines.emplace_back(sym::size("chosen"));
  }
  node.outputs = {ir::makeValue(type)};
  builder.append(node);
  return node.outputs[0];
}

}  // namespace kiln::test
