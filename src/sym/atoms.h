#pragma once

#include "sym/expr.h"

// Shared by this folder's sources only.

namespace kiln::sym {

std::strong_ordering compare(const Atom& a, const Atom& b);

/// The atom as it stands, without simplifying.
Expr makeAtom(Atom::Kind kind, const Expr& left, const Expr& right);
Range rangeOf(Atom::Kind kind, const Expr& left, const Expr& right);

inline Expr toExpr(const Term& term) { return {{term}, 0}; }

/// Rebuilds the sum with each factor replaced by `map(factor)`.
template <typename Map>
Expr mapFactors(const Expr& expr, Map map) {
  Expr sum = expr.offset();
  for (const Term& term : expr.terms()) {
    Expr product = term.coefficient;
    for (const AtomRef& factor : term.factors) product *= map(factor);
    sum += product;
  }
  return sum;
}

inline int64_t floorDivide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return a == INT64_MIN ? INT64_MAX : -a;
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace kiln::sym
