#include "ops/algebra/matmul.h"

#include "ops/common/broadcast.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"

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

}  // namespace

const Op kMatMul{"matmul", defineMatMul};
const Op kWideningMatMul{"widening_matmul", defineWideningMatMul};
const Op kMixedMatMul{"mixed_matmul", defineMixedMatMul};
const Op kIntegerMatMul{"integer_matmul", defineIntegerMatMul};

Value matmul(Builder& builder, const Value& a, const Value& b) { return builder.add(kMatMul, {a, b}); }

}  // namespace kiln::ops
