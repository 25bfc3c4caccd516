#pragma once

#include "frontend/onnx/axis_list.h"

namespace kiln::frontend::onnx {

/// `shape` as [what is before, the axis, what is after], for a list of one axis. This gives an axis that is
/// known only at run time a fixed place.
inline ir::Shape splitAround(const Context& context, const ir::Shape& shape, const AxisList& axis) {
  if (axis.size() != 1) throw ModelError("needs one axis, not {}", axis.size());
  const bool isKnown = axis.constants().has_value();
  ir::Shape parts(3, 1);
  sym::Expr passed = 0;
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    const sym::Exprs belongs{1 - passed - axis.lists(i), axis.lists(i), passed};
    for (size_t part = 0; part < parts.size(); ++part) {
      parts[part] *= 1 + belongs[part] * (shape[i] - 1);
      if (!isKnown) parts[part] = context.builder.nameSize(parts[part]);
    }
    passed += axis.lists(i);
  }
  return parts;
}

}  // namespace kiln::frontend::onnx
