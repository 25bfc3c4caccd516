#include "ops/gradients/backward.h"

#include <numbers>

#include "ops/indexing/scatter.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;

Value ofErf(const Backward& b) {
  return b.g() * ((-square(b.x())).apply(kExp) * (2 * std::numbers::inv_sqrtpi));
}

Value ofPicking(const Backward& b) {
  const Expr count = b.input()->type.elementCount();
  Values inputs = b.node.inputs;
  inputs[0] = reshape(b.builder, iota(b.builder, count), b.shape());
  const Value sources = flattened(b.builder, b.builder.add(*b.node.op, inputs, b.node.attributes));
  return reshape(b.builder, addUp(b.builder, {count}, sources, flattened(b.builder, b.g()), 0), b.shape());
}

Value throughGather(const Backward& b, const Value& gradient, const Value& indices) {
  const int64_t axis = b.axis();
  Shape picked = b.shape();
  picked[axis] = indices->type.elementCount();
  Shape column(picked.size() - axis, 1);
  column.front() = picked[axis];
  const Value places = broadcastTo(b.builder, reshape(b.builder, indices, column), picked);
  return addUp(b.builder, b.shape(), places, reshape(b.builder, gradient, picked), axis);
}

Value addUp(Builder& builder, const Shape& shape, const Value& indices, const Value& updates, int64_t axis) {
  return scatterElements(builder, filled(builder, {updates->type.dtype, shape}, 0), indices, updates, axis,
                         "add");
}

Term sumOf(const Backward& b, const Term& terms) {
  return {b.builder, reduce(b.builder, kReduceSum, terms, b.axes(), true)};
}

Value swapped(Builder& builder, const Value& x, int64_t axis) {
  Integers permutation = axisRange(0, x->type.rank());
  axis = normalizeAxis(axis, x->type.rank());
  std::swap(permutation[axis], permutation[axis + 1]);
  return transpose(builder, x, permutation);
}

Value reshaped(Builder& builder, const Value& x, const Shape& shape) {
  return x->type.shape == shape ? x : reshape(builder, x, shape);
}

Value flattened(Builder& builder, const Value& x) { return reshape(builder, x, {x->type.elementCount()}); }

}  // namespace kiln::ops
