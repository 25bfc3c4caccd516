#include "schedule/estimate.h"

#include <algorithm>
#include <cmath>

namespace kiln::schedule {
namespace {

constexpr double kTypicalSymbol = 48;
/// A model that strides over a size is given inputs long enough to leave something of it.
constexpr double kLeastTypicalQuotient = 24;

double evaluate(const sym::Expr& expr);

double evaluate(const sym::Atom& atom) {
  if (atom.isSymbol()) {
    return std::clamp(kTypicalSymbol, static_cast<double>(atom.range.lowest),
                      static_cast<double>(atom.range.highest));
  }
  const double left = evaluate(atom.left);
  const double right = evaluate(atom.right);
  switch (atom.kind) {
    case sym::Atom::Kind::Min: return std::min(left, right);
    case sym::Atom::Kind::Max: return std::max(left, right);
    case sym::Atom::Kind::Mod: return right == 0 ? 0 : std::fmod(left, right);
    default: break;
  }
  const double quotient = right == 0 ? 0 : std::floor(left / right);
  if (atom.involvesIndex || !atom.right.isConstant()) return quotient;
  return std::max(quotient, std::min(kLeastTypicalQuotient, static_cast<double>(atom.range.highest)));
}

double evaluate(const sym::Expr& expr) {
  auto sum = static_cast<double>(expr.offset());
  for (const sym::Term& term : expr.terms()) {
    auto product = static_cast<double>(term.coefficient);
    for (const sym::AtomRef& factor : term.factors) product *= evaluate(*factor);
    sum += product;
  }
  return sum;
}

}  // namespace

int64_t typical(const sym::Expr& size) {
  if (size.isConstant()) return size.offset();
  return static_cast<int64_t>(std::clamp(std::abs(evaluate(size)), 1.0, 0x1p36));
}

int64_t leastCountOf(const sym::Exprs& axes) {
  int64_t count = 1;
  for (const sym::Expr& axis : axes) count *= sym::extentOf(axis).constant().value_or(1);
  return count;
}

}  // namespace kiln::schedule
