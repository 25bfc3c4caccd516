#include <algorithm>
#include <numeric>

#include "sym/atoms.h"
#include "sym/bounds.h"
#include "sym/expr.h"

namespace kiln::sym {
namespace {

/// dividend = quotient * divisor + remainder
struct Split {
  Expr quotient;
  Expr remainder;
};

bool isMonomial(const Expr& expr) {
  return expr.isConstant() || (expr.terms().size() == 1 && expr.offset() == 0);
}

Term leadingTerm(const Expr& expr) {
  return expr.isConstant() ? Term{expr.offset(), {}} : expr.terms().front();
}

/// Removes the factor from the list, and says whether it was there.
bool takeFactor(std::vector<AtomRef>& factors, const Atom& factor) {
  const auto found =
      std::ranges::find_if(factors, [&](const AtomRef& own) { return compare(*own, factor) == 0; });
  if (found == factors.end()) return false;
  factors.erase(found);
  return true;
}

std::optional<Term> divideTerm(Term term, const Term& divisor) {
  if (divisor.coefficient <= 0 || term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const AtomRef& factor : divisor.factors) {
    if (!takeFactor(term.factors, *factor)) return std::nullopt;
  }
  return term;
}

Expr commonFactor(Term a, const Term& b) {
  Term common{std::gcd(a.coefficient % b.coefficient, b.coefficient), {}};
  for (const AtomRef& factor : b.factors) {
    if (takeFactor(a.factors, *factor)) common.factors.push_back(factor);
  }
  return toExpr(common);
}

/// Takes the evident multiples of a positive divisor out of the dividend.
Split splitMultiples(const Expr& dividend, const Expr& divisor) {
  const Term leading = leadingTerm(divisor);
  Split split{0, dividend};
  if (divisor.isConstant()) {
    split.quotient = floorDivide(dividend.offset(), leading.coefficient);
    split.remainder = dividend - split.quotient * divisor;
  }
  for (const Term& term : dividend.terms()) {
    const auto part = divideTerm(term, leading);
    if (!part) continue;
    const Expr rest = split.remainder - toExpr(*part) * divisor;
    if (rest.terms().size() < split.remainder.terms().size()) split = {split.quotient + toExpr(*part), rest};
  }
  return split;
}

bool isBelow(const Expr& value, const Expr& limit) {
  return provesNonNegative(value) && provesLess(value, limit);
}

/// dividend = factor * high + low, with 0 <= low < factor and divisor = factor * cofactor
struct Digits {
  Expr factor;
  Expr cofactor;
  Expr high;
  Expr low;
};

std::optional<Digits> splitDigits(const Expr& dividend, const Expr& divisor) {
  if (!isMonomial(divisor) || leadingTerm(divisor).coefficient <= 0) return std::nullopt;
  for (const Term& term : dividend.terms()) {
    const Expr factor = commonFactor(term, leadingTerm(divisor));
    if (factor == 1 || factor == divisor || !provesNonNegative(factor)) continue;
    const Split split = splitMultiples(dividend, factor);
    if (isBelow(split.remainder, factor)) {
      return Digits{factor, splitMultiples(divisor, factor).quotient, split.quotient, split.remainder};
    }
  }
  return std::nullopt;
}

/// For `expr` = x % (k * divisor), gives k.
std::optional<Expr> modulusRatio(const Expr& expr, const Expr& divisor) {
  const Atom* atom = expr.asAtom();
  if (atom == nullptr || atom->kind != Atom::Kind::Mod || !provesNonNegative(atom->right))
    return std::nullopt;
  const Split split = splitMultiples(atom->right, divisor);
  return split.remainder == 0 ? std::optional(split.quotient) : std::nullopt;
}

/// (a + b / c) / divisor is (a * c + b) / (c * divisor) for a positive constant c.
std::optional<Expr> mergeDivisions(const Expr& dividend, const Expr& divisor) {
  for (const Term& term : dividend.terms()) {
    const Atom* inner = toExpr(term).asAtom();
    if (inner == nullptr || inner->kind != Atom::Kind::FloorDiv || !inner->right.isConstant()) continue;
    return floorDiv((dividend - toExpr(term)) * inner->right + inner->left, inner->right * divisor);
  }
  return std::nullopt;
}

Expr divideRemainder(const Expr& remainder, const Expr& divisor) {
  if (remainder == 0 || isBelow(remainder, divisor)) return 0;
  if (const auto digits = splitDigits(remainder, divisor)) return floorDiv(digits->high, digits->cofactor);
  const Atom* atom = remainder.asAtom();
  if (atom != nullptr && atom->kind == Atom::Kind::FloorDiv && provesNonNegative(atom->right)) {
    return floorDiv(atom->left, atom->right * divisor);
  }
  if (const auto ratio = modulusRatio(remainder, divisor)) return mod(floorDiv(atom->left, divisor), *ratio);
  if (const auto merged = mergeDivisions(remainder, divisor)) return *merged;
  return makeAtom(Atom::Kind::FloorDiv, remainder, divisor);
}

size_t countDivisions(const Expr& expr) {
  size_t count = 0;
  for (const Term& term : expr.terms()) {
    count += std::ranges::count_if(term.factors, [](const AtomRef& atom) {
      return atom->kind == Atom::Kind::FloorDiv || atom->kind == Atom::Kind::Mod;
    });
  }
  return count;
}

/// Writes one remainder, or all of them, as x - d * (x / d).
Expr expandRemainders(const Expr& expr, const Atom* only) {
  return mapFactors(expr, [&](const AtomRef& atom) {
    const bool expand = atom->kind == Atom::Kind::Mod && (only == nullptr || atom.get() == only);
    return expand ? atom->left - atom->right * floorDiv(atom->left, atom->right) : Expr(atom);
  });
}

}  // namespace

Expr floorDiv(const Expr& a, const Expr& b) {
  if (a.isConstant() && b.isConstant()) return floorDivide(a.offset(), b.offset());
  if (a == 0 || b == 0) return 0;
  if (b.isConstant() && b.offset() < 0) return floorDiv(-a, -b);
  if (!provesNonNegative(b)) return makeAtom(Atom::Kind::FloorDiv, a, b);
  const Split split = splitMultiples(a, b);
  return split.quotient + divideRemainder(split.remainder, b);
}

Expr mod(const Expr& a, const Expr& b) {
  if (a == 0 || b == 0 || b == -1) return 0;
  if (a.isConstant() && b.isConstant()) {
    const int64_t remainder = a.offset() % b.offset();
    return remainder != 0 && (remainder < 0) != (b.offset() < 0) ? remainder + b.offset() : remainder;
  }
  if (b.isConstant() && b.offset() < 0) return -mod(-a, -b);
  if (!provesNonNegative(b)) return makeAtom(Atom::Kind::Mod, a, b);
  Expr remainder = splitMultiples(a, b).remainder;
  if (remainder == 0 || isBelow(remainder, b)) return remainder;
  if (const auto digits = splitDigits(remainder, b)) {
    return digits->factor * mod(digits->high, digits->cofactor) + digits->low;
  }
  if (modulusRatio(remainder, b)) return mod(remainder.asAtom()->left, b);
  return makeAtom(Atom::Kind::Mod, remainder, b);
}

Expr recombine(const Expr& expr) {
  const size_t divisions = countDivisions(expr);
  if (divisions < 2) return expr;
  for (const Term& term : expr.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->kind != Atom::Kind::Mod) continue;
      const Expr expanded = expandRemainders(expr, atom.get());
      if (countDivisions(expanded) < divisions) return recombine(expanded);
    }
  }
  const Expr expanded = expandRemainders(expr, nullptr);
  return countDivisions(expanded) < divisions ? expanded : expr;
}

}  // namespace kiln::sym
