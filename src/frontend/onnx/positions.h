#pragma once

#include "ops/movement/concat.h"
#include "ops/movement/movement.h"

namespace kiln::frontend::onnx {

/// An i64 tensor that broadcasts to `shape` and holds each element's position along `axis`.
inline ir::Value positionsAlong(ir::Builder& builder, const ir::Shape& shape, int64_t axis) {
  ir::Shape column(shape.size() - axis, 1);
  column.front() = shape[axis];
  return ops::reshape(builder, ops::iota(builder, shape[axis]), column);
}

}  // namespace kiln::frontend::onnx
