#pragma once

#include <vector>

#include "ir/builder.h"

namespace kiln::passes {

/// A tensor as a source and the few views that follow it. A step that does the same to each element can be
/// moved across those: put its operand in the place of `source`, and replay them.
struct ViewChain {
  ViewChain(const ir::Builder& builder, ir::Value tensor);

  /// Takes the views of `source` again.
  ir::Value replay(ir::Builder& builder) const;

  ir::Value source;
  /// The last comes first.
  std::vector<const ir::Node*> views;
};

}  // namespace kiln::passes
