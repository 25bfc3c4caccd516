#include "ops/reductions/scan.h"

#include <cmath>

#include "ops/common/axes.h"
#include "ops/common/formulas.h"
#include "ops/common/statements.h"
#include "ops/elementwise/elementwise.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

Routine scanWith(Call& call, double identity, Scalar (*combine)(const Scalar&, const Scalar&)) {
  const Value& x = call[0];
  const int64_t axis = normalizeAxis(call.attributes.get<int64_t>("axis"), x->type.rank());
  const Exprs axes = makeAxes(x->type.shape);
  const Expr& step = axes[axis];
  const Exprs indices =
      flagAttribute(call, "reverse") ? replaced(axes, axis, x->type.shape[axis] - 1 - step) : axes;

  Routine routine{.axes = without(axes, axis)};
  // Each total is built on all before it, so in float32 their roundings would add up to a drift.
  const Scalar total = addVariable(routine, isFloat(x->type.dtype) ? DType::F64 : x->type.dtype);
  const Statement include = assign(total, combine(total, ir::cast(total.dtype(), load(x, indices))));
  const Statement write = assign(load(addOutput(routine, x->type), indices), ir::cast(x->type.dtype, total));
  routine.body = {
      assign(total, constant(total.dtype(), identity)),
      forEach(step,
              flagAttribute(call, "exclusive") ? Statements{write, include} : Statements{include, write}),
  };
  return routine;
}

Scalar logAddExp(const Scalar& a, const Scalar& b) {
  // Equal infinities have no difference to take.
  const Scalar gap = zeroUnless(negation(ir::equal(a, b)), magnitude(a - b));
  return ir::max(a, b) + ir::apply(Arithmetic::Log1p, {ir::apply(Arithmetic::Exp, {-gap})});
}

Routine defineCumSum(Call& call) { return scanWith(call, 0, ir::operator+); }
Routine defineCumProd(Call& call) { return scanWith(call, 1, ir::operator*); }
Routine defineLogCumSumExp(Call& call) { return scanWith(call, -INFINITY, logAddExp); }

}  // namespace

const Op kCumSum{.name = "cum_sum", .routine = defineCumSum};
const Op kCumProd{.name = "cum_prod", .routine = defineCumProd};
const Op kLogCumSumExp{.name = "log_cum_sum_exp", .routine = defineLogCumSumExp};

Value scan(Builder& builder, const Op& op, const Value& x, int64_t axis, bool exclusive, bool reverse) {
  return builder.add(op, {x},
                     {{"axis", normalizeAxis(axis, x->type.rank())},
                      {"exclusive", int64_t{exclusive}},
                      {"reverse", int64_t{reverse}}});
}

}  // namespace kiln::ops
