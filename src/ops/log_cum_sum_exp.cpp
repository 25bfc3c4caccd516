#include "ops/log_cum_sum_exp.h"

#include <cmath>

#include "ops/axes.h"
#include "ops/operands.h"

namespace kiln::ops {

using namespace ir;

namespace {

Scalar logAddExp(const Scalar& a, const Scalar& b) {
  // Equal infinities have no difference.
  const Scalar gap = ir::select(ir::equal(a, b), constant(a.dtype(), 0), apply(Arithmetic::Abs, {a - b}));
  return ir::max(a, b) + apply(Arithmetic::Log1p, {apply(Arithmetic::Exp, {-gap})});
}

Routine defineLogCumSumExp(Call& call) {
  const Value& x = call[0];
  checkFloat(x);
  const int64_t axis = normalizeAxis(call.attributes.get<int64_t>("axis"), x->type.rank());
  const sym::Exprs indices = makeAxes(x->type.shape);
  const Value result = makeValue(x->type);
  // The increments shrink as the sum grows, and a float32 would soon drop them.
  const Value total = makeValue({DType::F64});
  const Statements step{
      {.target = total, .value = logAddExp(load(total, {}), ir::cast(DType::F64, load(x, indices)))},
      {.target = result, .indices = indices, .value = ir::cast(x->type.dtype, load(total, {}))}};
  Routine routine{.outputs = {result}, .locals = {total}, .axes = indices};
  routine.axes.erase(routine.axes.begin() + axis);
  routine.body = {{.target = total, .value = constant(DType::F64, -HUGE_VAL)},
                  {.kind = Statement::Kind::For, .indices = {indices[axis]}, .body = step}};
  return routine;
}

}  // namespace

const Op kLogCumSumExp{.name = "log_cum_sum_exp", .routine = defineLogCumSumExp};

Value logCumSumExp(Builder& builder, const Value& x, int64_t axis) {
  return builder.add(kLogCumSumExp, {x}, {{"axis", normalizeAxis(axis, x->type.rank())}});
}

}  // namespace kiln::ops
