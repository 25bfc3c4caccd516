#include "ops/reductions/scan.h"

#include "ops/common/formulas.h"
#include "ops/common/statements.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/backward.h"
#include "ops/reductions/wide_products.h"
#include "ops/routine_kinds.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

Scan scanWith(Call& call, const Scalar& identity, Scalar (*combine)(const Scalar&, const Scalar&)) {
  const Value& x = call[0];
  const int64_t axis = call.attributes.get<int64_t>("axis");
  const Exprs axes = makeAxes(x->type.shape);
  const Expr& step = axes[axis];
  const Exprs indices =
      flagAttribute(call, "reverse") ? replaced(axes, axis, x->type.shape[axis] - 1 - step) : axes;
  return {.rows = without(axes, axis),
          .step = step,
          .element = {load(x, indices)},
          .totals = plainTotals(x->type.dtype, identity, combine),
          .exclusive = flagAttribute(call, "exclusive"),
          .write = [=](const Values& outputs, const Scalar& result) {
            return Statements{assign(load(outputs[0], indices), result)};
          }};
}

template <Scan (*Describe)(Call&)>
Routine stepByStep(Call& call) {
  const Scan scan = Describe(call);
  const Totals& totals = scan.totals;
  Routine routine{.axes = scan.rows};
  const Scalar total = addVariable(routine, totals.identity[0].dtype());
  const Statement include = assign(total, totals.join({total}, totals.of(scan.element))[0]);
  const Statement write = block(scan.write({addOutput(routine, call[0]->type)}, totals.result({total})));
  routine.body = {
      assign(total, totals.identity[0]),
      forEach(scan.step, scan.exclusive ? Statements{write, include} : Statements{include, write}),
  };
  return routine;
}

/// Each total is built on all before it, so in float32 their roundings would add up to a drift.
Scalar wideIdentity(Call& call, Arithmetic op) {
  const DType dtype = call[0]->type.dtype;
  return identityOf(op, isFloat(dtype) ? DType::F64 : dtype);
}

Scalar logAddExp(const Scalar& a, const Scalar& b) {
  // Equal infinities have no difference to take.
  const Scalar gap = zeroUnless(negation(ir::equal(a, b)), magnitude(a - b));
  return ir::max(a, b) + ir::apply(Arithmetic::Log1p, {ir::apply(Arithmetic::Exp, {-gap})});
}

Scan sumScan(Call& call) { return scanWith(call, wideIdentity(call, Arithmetic::Add), ir::operator+); }
Scan productScan(Call& call) { return scanWith(call, wideIdentity(call, Arithmetic::Mul), ir::operator*); }
Scan logSumScan(Call& call) { return scanWith(call, wideIdentity(call, Arithmetic::Max), logAddExp); }
Scan minimumScan(Call& call) {
  return scanWith(call, identityOf(Arithmetic::Min, call[0]->type.dtype), ir::min);
}
Scan maximumScan(Call& call) {
  return scanWith(call, identityOf(Arithmetic::Max, call[0]->type.dtype), ir::max);
}

/// Running sums like the node's, or in the opposite direction.
Term runningSum(const Backward& b, const Term& terms, bool exclusive, bool opposite) {
  const bool reverse = (b.attribute<int64_t>("reverse") != 0) != opposite;
  return {b.builder, scan(b.builder, kCumSum, terms, b.attribute<int64_t>("axis"), exclusive, reverse)};
}

Term sumOverUsers(const Backward& b, const Term& terms) {
  return runningSum(b, terms, b.attribute<int64_t>("exclusive") != 0, true);
}

Value ofCumSum(const Backward& b) { return sumOverUsers(b, b.g()); }

/// Divides each total by the element. A zero counts as 1 instead, in totals of its own. Those of a third zero
/// would hold two others, so both they and their derivatives vanish.
Value ofCumProd(const Backward& b) {
  const Term x = b.x();
  const Term isZero = equals(x, 0);
  const Term zerosBefore = runningSum(b, isZero.to(DType::I64), true, false);
  Term gradient = exceptWhere(isZero, sumOverUsers(b, b.g() * b.y()) / where(isZero, x.number(1), x));
  for (const int place : {0, 1}) {
    const Term isSkipped = isZero.apply(kAnd, equals(zerosBefore, place));
    const Term skipping(b.builder,
                        b.builder.add(kCumProd, {where(isSkipped, x.number(1), x)}, b.node.attributes));
    gradient = where(isSkipped, sumOverUsers(b, b.g() * skipping), gradient);
  }
  return gradient;
}

Op running(std::string_view name, std::string_view doc, Routine (*routine)(Call&),
           Derivative derivative = nullptr, Trait traits = Trait::None) {
  return {.name = name,
          .doc = doc,
          .operands = {"x"},
          .attributes = {{"axis", Takes::Axis, -1},
                         {"exclusive", Takes::Flag, false},
                         {"reverse", Takes::Flag, false}},
          .traits = traits,
          .routine = routine,
          .derivative = derivative};
}

const Op kCumMin =
    running("cum_min", "The running minimum along an axis. An `exclusive` one leaves out its own element.",
            stepByStep<minimumScan>);
const Op kCumMax =
    running("cum_max", "The running maximum along an axis. An `exclusive` one leaves out its own element.",
            stepByStep<maximumScan>);

}  // namespace

const Op kCumSum =
    running("cum_sum", "The running sum along an axis. An `exclusive` one leaves out its own element.",
            stepByStep<sumScan>, ofCumSum, Trait::Linear);
const Op kCumProd =
    running("cum_prod", "The running product along an axis. An `exclusive` one leaves out its own element.",
            stepByStep<productScan>, ofCumProd);
const Op kLogCumSumExp =
    running("log_cum_sum_exp", "The logarithm of the running sum of exponentials.", stepByStep<logSumScan>);

extern const Family kScans{"Reductions", {&kCumSum, &kCumProd, &kLogCumSumExp, &kCumMin, &kCumMax}};

std::optional<RoutineKind> kindOfScan(const Op& op, Call& call) {
  if (&op == &kCumSum) return sumScan(call);
  if (&op == &kLogCumSumExp) return logSumScan(call);
  if (&op == &kCumMin) return minimumScan(call);
  if (&op == &kCumMax) return maximumScan(call);
  if (&op != &kCumProd) return std::nullopt;
  Scan scan = productScan(call);
  if (const DType dtype = call[0]->type.dtype; isFloat(dtype)) scan.totals = wideProducts(dtype);
  return scan;
}

Value scan(Builder& builder, const Op& op, const Value& x, int64_t axis, bool exclusive, bool reverse) {
  return builder.add(op, {x},
                     {{"axis", axis}, {"exclusive", int64_t{exclusive}}, {"reverse", int64_t{reverse}}});
}

}  // namespace kiln::ops
