#include "ops/reductions/reduce.h"

#include <algorithm>

#include "ops/common/axes.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

struct Reduction {
  Exprs resultAxes;
  Exprs reducedAxes;
  Scalar element;
};

Reduction reductionOf(Call& call) {
  const Value& x = call[0];
  const Integers reduced = normalizeAxes(call.attributes.get<Integers>("axes"), x->type.rank());
  const bool keepDims = call.attributes.get<int64_t>("keep_dims") != 0;
  const Exprs indices = makeAxes(x->type.shape);
  Reduction reduction{.element = load(x, indices)};
  for (int64_t axis = 0; axis < x->type.rank(); ++axis) {
    const bool isReduced = std::ranges::count(reduced, axis) > 0;
    (isReduced ? reduction.reducedAxes : reduction.resultAxes).push_back(indices[axis]);
    if (isReduced && keepDims) reduction.resultAxes.push_back(sym::index("kept", 1));
  }
  return reduction;
}

template <Arithmetic Function>
Compute defineReduce(Call& call) {
  const auto [resultAxes, reducedAxes, element] = reductionOf(call);
  const DType dtype = element.dtype();
  if ((Function == Arithmetic::And || Function == Arithmetic::Or) && dtype != DType::Bool) {
    throw ModelError("needs bools, not {}", call[0]->type.toString());
  }
  return {resultAxes,
          ir::cast(dtype, ir::reduce(Function, reducedAxes, ir::cast(workingType(dtype), element)))};
}

Compute defineMean(Call& call) {
  const auto [resultAxes, reducedAxes, element] = reductionOf(call);
  DType working = workingType(element.dtype());
  if (isInteger(working)) working = isSigned(working) ? DType::I64 : DType::U64;
  const Scalar sum = ir::reduce(Arithmetic::Add, reducedAxes, ir::cast(working, element));
  const Scalar count = ir::cast(working, indexValue(sym::product(sym::extentsOf(reducedAxes))));
  return {resultAxes, ir::cast(element.dtype(), sum / count)};
}

template <const Op& Extreme>
Values expandArgReduce(Builder& builder, Call& call) {
  const Value& x = call[0];
  const int64_t axis = normalizeAxis(call.attributes.get<int64_t>("axis"), x->type.rank());
  const bool keepDims = call.attributes.get<int64_t>("keep_dims") != 0;
  const bool last = call.attributes.get<int64_t>("last") != 0;
  const Expr& size = x->type.shape[axis];
  call.requireNonNegative(size - 1, fmt::format("has no element to choose along axis {}", axis));

  Value matches = ops::equal(builder, x, ops::reduce(builder, Extreme, x, {axis}, true));
  if (isFloat(x->type.dtype)) matches = builder.add(kOr, {matches, builder.add(kIsNan, {x})});
  Shape column(x->type.rank() - axis, 1);
  column.front() = size;
  const Value positions = reshape(builder, ops::iota(builder, size), column);
  const Value candidates =
      ops::select(builder, matches, positions, integerScalar(DType::I64, last ? 0 : INT64_MAX));
  return {ops::reduce(builder, last ? kReduceMax : kReduceMin, candidates, {axis}, keepDims)};
}

}  // namespace

const Op kReduceSum{"reduce_sum", defineReduce<Arithmetic::Add>};
const Op kReduceProd{"reduce_prod", defineReduce<Arithmetic::Mul>};
const Op kReduceMin{"reduce_min", defineReduce<Arithmetic::Min>};
const Op kReduceMax{"reduce_max", defineReduce<Arithmetic::Max>};
const Op kReduceAny{"reduce_any", defineReduce<Arithmetic::Or>};
const Op kReduceAll{"reduce_all", defineReduce<Arithmetic::And>};
const Op kReduceMean{"reduce_mean", defineMean};
const Op kArgMin{.name = "arg_min", .expand = expandArgReduce<kReduceMin>};
const Op kArgMax{.name = "arg_max", .expand = expandArgReduce<kReduceMax>};

Value reduce(Builder& builder, const Op& op, const Value& x, const Integers& axes, bool keepDims) {
  Integers sorted = normalizeAxes(axes, x->type.rank());
  std::ranges::sort(sorted);
  return builder.add(op, {x}, {{"axes", sorted}, {"keep_dims", int64_t{keepDims}}});
}

Value argReduce(Builder& builder, const Op& op, const Value& x, int64_t axis, bool keepDims, bool last) {
  return builder.add(op, {x},
                     {{"axis", normalizeAxis(axis, x->type.rank())},
                      {"keep_dims", int64_t{keepDims}},
                      {"last", int64_t{last}}});
}

}  // namespace kiln::ops
