#include "ops/reductions/reduce.h"

#include <algorithm>

#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/backward.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/reductions/scan.h"
#include "ops/table.h"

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
  const auto& reduced = call.attributes.get<Integers>("axes");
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
  const int64_t axis = call.attributes.get<int64_t>("axis");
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

/// Something of a reduction's shape, made to broadcast against its input.
Term aligned(const Backward& b, const Term& reduced) {
  if (b.attribute<int64_t>("keep_dims") != 0) return reduced;
  return {b.builder, unsqueeze(b.builder, reduced, b.axes())};
}

Value ofSum(const Backward& b) { return broadcastTo(b.builder, aligned(b, b.g()), b.shape()); }

Value ofMean(const Backward& b) {
  sym::Expr count = 1;
  for (const int64_t axis : b.axes()) count *= b.shape()[axis];
  const Term g = aligned(b, b.g());
  const Term divisor = count.isConstant() ? g.number(static_cast<double>(count.offset()))
                                          : Term(b.builder, sizes(b.builder, {count}, {})).to(g.dtype());
  return broadcastTo(b.builder, g / divisor, b.shape());
}

/// Equal extremes share the gradient.
Value ofReducedExtreme(const Backward& b) {
  const Term x = b.x();
  const Term wins = equals(x, aligned(b, b.y())).apply(kOr, x.apply(kIsNan));
  return onlyWhere(wins, aligned(b, b.g()) / sumOf(b, wins.to(x.dtype())));
}

/// The product of the other elements, without a division, which zeros would spoil.
Value ofProduct(const Backward& b) {
  Term gradient = aligned(b, b.g());
  Value factors = b.x();
  for (const int64_t axis : b.axes()) {
    for (const bool reverse : {false, true}) {
      gradient = gradient.apply(kMul, scan(b.builder, kCumProd, factors, axis, true, reverse));
    }
    factors = reduce(b.builder, kReduceProd, factors, {axis}, true);
  }
  return gradient;
}

Op overAxes(std::string_view name, std::string_view doc, Compute (*compute)(Call&),
            Derivative derivative = nullptr, Trait traits = Trait::None) {
  return {.name = name,
          .doc = doc,
          .operands = {"x"},
          .attributes = {{"axes", Takes::Axes, kOptional}, {"keep_dims", Takes::Flag, false}},
          .traits = Trait::Reduction | traits,
          .compute = compute,
          .derivative = derivative};
}

}  // namespace

const Op kReduceSum = overAxes("reduce_sum", "The sum over the axes, by default all.",
                               defineReduce<Arithmetic::Add>, ofSum, Trait::Linear);
const Op kReduceProd = overAxes("reduce_prod", "The product over the axes, by default all.",
                                defineReduce<Arithmetic::Mul>, ofProduct);
const Op kReduceMin = overAxes("reduce_min", "The minimum over the axes, by default all.",
                               defineReduce<Arithmetic::Min>, ofReducedExtreme);
const Op kReduceMax = overAxes("reduce_max", "The maximum over the axes, by default all.",
                               defineReduce<Arithmetic::Max>, ofReducedExtreme);
const Op kReduceAny = overAxes("reduce_any", "Whether any bool is true over the axes, by default all.",
                               defineReduce<Arithmetic::Or>);
const Op kReduceAll = overAxes("reduce_all", "Whether every bool is true over the axes, by default all.",
                               defineReduce<Arithmetic::And>);
const Op kReduceMean = overAxes(
    "reduce_mean", "The mean over the axes, by default all. That of no floats is NaN.", defineMean, ofMean);
const Op kArgMin{
    .name = "arg_min",
    .doc =
        "The int64 position of the first, or the `last`, minimum along an axis that is not empty. NaN wins.",
    .operands = {"x"},
    .attributes = {{"axis", Takes::Axis, -1},
                   {"keep_dims", Takes::Flag, false},
                   {"last", Takes::Flag, false}},
    .expand = expandArgReduce<kReduceMin>};
const Op kArgMax{
    .name = "arg_max",
    .doc =
        "The int64 position of the first, or the `last`, maximum along an axis that is not empty. NaN wins.",
    .operands = {"x"},
    .attributes = {{"axis", Takes::Axis, -1},
                   {"keep_dims", Takes::Flag, false},
                   {"last", Takes::Flag, false}},
    .expand = expandArgReduce<kReduceMax>};

extern const Family kReductions{"Reductions",
                                {&kReduceSum, &kReduceProd, &kReduceMin, &kReduceMax, &kReduceAny,
                                 &kReduceAll, &kReduceMean, &kArgMin, &kArgMax}};

Value reduce(Builder& builder, const Op& op, const Value& x, const Integers& axes, bool keepDims) {
  return builder.add(op, {x}, {{"axes", axes}, {"keep_dims", int64_t{keepDims}}});
}

Value argReduce(Builder& builder, const Op& op, const Value& x, int64_t axis, bool keepDims, bool last) {
  return builder.add(op, {x}, {{"axis", axis}, {"keep_dims", int64_t{keepDims}}, {"last", int64_t{last}}});
}

}  // namespace kiln::ops
