#include "ops/common/axes.h"
#include "ops/gradients/rules.h"
#include "ops/layers/normalize.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"
#include "ops/reductions/scan.h"

namespace kiln::ops::gradients {
namespace {

using namespace ir;

Integers axesOf(const Backward& b) {
  return normalizeAxes(b.attribute<Integers>("axes"), std::ssize(b.shape()));
}

/// Something of a reduction's shape, made to broadcast against its input.
Term aligned(const Backward& b, const Term& reduced) {
  if (b.attribute<int64_t>("keep_dims") != 0) return reduced;
  return {b.builder, unsqueeze(b.builder, reduced, axesOf(b))};
}

Term sumOf(const Backward& b, const Term& terms) {
  return {b.builder, reduce(b.builder, kReduceSum, terms, axesOf(b), true)};
}

Value ofSum(const Backward& b) { return broadcastTo(b.builder, aligned(b, b.g()), b.shape()); }

Value ofMean(const Backward& b) {
  sym::Expr count = 1;
  for (const int64_t axis : axesOf(b)) count *= b.shape()[axis];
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
  for (const int64_t axis : axesOf(b)) {
    for (const bool reverse : {false, true}) {
      gradient = gradient.apply(kMul, scan(b.builder, kCumProd, factors, axis, true, reverse));
    }
    factors = reduce(b.builder, kReduceProd, factors, {axis}, true);
  }
  return gradient;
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

Value ofSoftmax(const Backward& b) {
  const Term g = b.g();
  const Term y = b.y();
  return y * (g - sumOf(b, g * y));
}

Value ofLogSoftmax(const Backward& b) {
  const Term g = b.g();
  return g - b.y().apply(kExp) * sumOf(b, g);
}

}  // namespace

Rules reductionRules() {
  return {
      {&kReduceSum, ofSum},
      {&kReduceMean, ofMean},
      {&kReduceMin, ofReducedExtreme},
      {&kReduceMax, ofReducedExtreme},
      {&kReduceProd, ofProduct},
      {&kCumSum, ofCumSum},
      {&kCumProd, ofCumProd},
      {&kSoftmax, ofSoftmax},
      {&kLogSoftmax, ofLogSoftmax},
  };
}

}  // namespace kiln::ops::gradients
