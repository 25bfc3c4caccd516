#include "ops/algebra/matmul.h"

#include "ops/common/broadcast.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/backward.h"
#include "ops/movement/movement.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

Shape batchOf(const Shape& shape) { return {shape.begin(), shape.end() - (shape.size() > 1 ? 2 : 1)}; }

Compute multiply(Call& call, DType working) {
  const Value& a = call[0];
  const Value& b = call[1];
  checkLeastRank(a, 1, "operands");
  checkLeastRank(b, 1, "operands");
  const Shape& left = a->type.shape;
  const Shape& right = b->type.shape;
  const std::string mismatch = fmt::format("cannot multiply {} by {}: {{}} columns against {{}} rows",
                                           a->type.toString(), b->type.toString());
  const Expr k = sym::index("k", unifySizes(call, left.back(), right[batchOf(right).size()], mismatch));

  Exprs axes = makeAxes(broadcastShapes(call, batchOf(left), batchOf(right)));
  Exprs leftIndices = axes;
  Exprs rightIndices = axes;
  if (left.size() > 1) leftIndices.push_back(axes.emplace_back(sym::index("row", left[left.size() - 2])));
  leftIndices.push_back(k);
  rightIndices.push_back(k);
  if (right.size() > 1) rightIndices.push_back(axes.emplace_back(sym::index("column", right.back())));

  const Scalar product =
      ir::cast(working, loadBroadcast(a, leftIndices)) * ir::cast(working, loadBroadcast(b, rightIndices));
  return {axes, ir::reduce(Arithmetic::Add, {k}, product)};
}

Compute defineWideningMatMul(Call& call) {
  checkSameDType(call[0], call[1]);
  return multiply(call, workingType(call[0]->type.dtype));
}

Compute defineMixedMatMul(Call& call) {
  for (const Value& factor : {call[0], call[1]}) {
    if (workingType(factor->type.dtype) != DType::F32)
      throw ModelError("needs floats of 16 or 32 bits, not {}", factor->type.toString());
  }
  return multiply(call, DType::F32);
}

Compute defineIntegerMatMul(Call& call) {
  checkBytes(call[0]);
  checkBytes(call[1]);
  return multiply(call, DType::I32);
}

Compute defineMatMul(Call& call) {
  Compute product = defineWideningMatMul(call);
  product.body = ir::cast(call[0]->type.dtype, product.body);
  return product;
}

Value asRows(Builder& builder, const Value& x) {
  const std::span shape(x->type.shape);
  return reshaped(builder, x, {sym::product(shape.first(shape.size() - 1)), shape.back()});
}

Value ofMatMul(const Backward& b) {
  Builder& builder = b.builder;
  Value g = b.gradient;
  Value left = cast(builder, b.node.inputs[0], g->type.dtype);
  Value right = cast(builder, b.node.inputs[1], g->type.dtype);
  if (right->type.rank() == 1) {
    right = unsqueeze(builder, right, {-1});
    g = unsqueeze(builder, g, {-1});
  }
  if (left->type.rank() == 1) {
    left = unsqueeze(builder, left, {0});
    g = unsqueeze(builder, g, {-2});
  }
  if (b.position == 0) return matmul(builder, g, swapped(builder, right, -2));
  if (right->type.rank() > 2) return matmul(builder, swapped(builder, left, -2), g);
  // One product over all rows, rather than one for each batch and a sum of those.
  const Value columns = swapped(builder, asRows(builder, left), 0);
  return reshaped(builder, matmul(builder, columns, asRows(builder, g)), b.shape());
}

}  // namespace

const Op kMatMul{
    .name = "matmul",
    .doc =
        "a @ b, as in NumPy: leading axes broadcast, and a vector's missing axis is missing from the result.",
    .operands = {"a", "b"},
    .traits = Trait::Product,
    .compute = defineMatMul,
    .derivative = ofMatMul};
const Op kWideningMatMul{.name = "widening_matmul",
                         .doc = "matmul, but the sums of 16-bit floats stay float32.",
                         .operands = {"a", "b"},
                         .traits = Trait::Product | Trait::Internal,
                         .compute = defineWideningMatMul,
                         .derivative = ofMatMul};
const Op kMixedMatMul{.name = "mixed_matmul",
                      .doc = "matmul in float32, of any mixture of that and 16-bit floats.",
                      .operands = {"a", "b"},
                      .traits = Trait::Product | Trait::Internal,
                      .compute = defineMixedMatMul,
                      .derivative = ofMatMul};
const Op kIntegerMatMul{.name = "integer_matmul",
                        .doc = "matmul of int8 or uint8, summed in int32. It is fastest for uint8 @ int8.",
                        .operands = {"a", "b"},
                        .traits = Trait::Product,
                        .compute = defineIntegerMatMul};

extern const Family kMatrixProducts{"Products", {&kMatMul, &kWideningMatMul, &kMixedMatMul, &kIntegerMatMul}};

Value matmul(Builder& builder, const Value& a, const Value& b) { return builder.add(kMatMul, {a, b}); }

}  // namespace kiln::ops
