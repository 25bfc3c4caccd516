#include "ops/vision/interpolation.h"

#include "ops/common/formulas.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

/// Every element is written out in the expression.
constexpr size_t kMaxElements = 256;

Scalar combineTaps(const Value& x, const Exprs& leading, std::span<const Taps> taps,
                   std::span<const Exprs> indices, Arithmetic combine) {
  Scalar total;
  for (size_t i = 0; i < taps[0].size(); ++i) {
    const Exprs chosen = joined(leading, Exprs{indices[0][i]});
    const Scalar& weight = taps[0][i].weight;
    const Scalar term = weighted(
        weight, taps.size() == 1 ? load(x, chosen)
                                 : combineTaps(x, chosen, taps.subspan(1), indices.subspan(1), combine));
    total = total ? ir::apply(combine, {total, term}) : term;
  }
  return total;
}

}  // namespace

Scalar Filter::weight(const Scalar& distance) const {
  const Scalar d = magnitude(distance);
  if (!cubic) return atLeast(-d + 1, 0);
  const Scalar near = (d * (slope + 2) - (slope + 3)) * d * d + 1;
  const Scalar far = (d - 1) * (d - 2) * (d - 2) * slope;
  return ir::select(ir::less(d, constant(d.dtype(), 1)), near,
                    zeroUnless(ir::less(d, constant(d.dtype(), 2)), far));
}

Taps tapsAround(const Filter& filter, const Scalar& coordinate) {
  const Scalar below = floorOf(coordinate);
  const Scalar fraction = coordinate - below;
  Taps taps;
  for (int64_t step = 1 - filter.radius(); step <= filter.radius(); ++step) {
    taps.push_back({below + static_cast<double>(step), filter.weight(fraction - static_cast<double>(step))});
  }
  return taps;
}

Taps zeroOutside(Taps taps, const Expr& size) {
  for (Tap& tap : taps) tap.weight = zeroUnless(isWithin(tap.position, size - 1), tap.weight);
  return taps;
}

Scalar weighted(const Scalar& weight, const Scalar& value) {
  return ir::select(isZero(weight), weight, weight * ir::cast(weight.dtype(), value));
}

Scalar interpolate(const Value& x, const Exprs& leading, const std::vector<Taps>& taps, Arithmetic combine) {
  std::vector<Exprs> indices;
  size_t elements = 1;
  for (const Taps& list : taps) {
    elements *= list.size();
    if (elements > kMaxElements) throw ModelError("cannot interpolate along {} axes at once", taps.size());
    indices.push_back(makeAxes(Shape(list.size(), x->type.shape[leading.size() + indices.size()]), "at"));
  }
  Scalar result = combineTaps(x, leading, taps, indices, combine);
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    for (size_t i = 0; i < taps[axis].size(); ++i) {
      const Expr& index = indices[axis][i];
      result = ir::bind(index, clampIndex(taps[axis][i].position, sym::extentOf(index) - 1), result);
    }
  }
  return result;
}

void requireSomethingToSample(Call& call, const Exprs& resultAxes) {
  const Expr wanted = sym::product(sym::extentsOf(resultAxes));
  for (const Expr& size : std::span(call[0]->type.shape).subspan(2)) {
    call.requireNonNegative(sym::max(size - 1, -wanted), "samples an axis that is empty");
  }
}

}  // namespace kiln::ops
