#include <fmt/format.h>

#include "sym/expr.h"

namespace kiln::sym {
namespace {

using Names = std::map<Expr, std::string>;

std::string operandString(const Expr& expr, const Names& names) {
  const bool bare = expr.isConstant() || expr.asAtom() != nullptr;
  return bare ? toString(expr, names) : "(" + toString(expr, names) + ")";
}

std::string atomString(const AtomRef& atom, const Names& names) {
  if (atom->isSymbol()) {
    const auto found = names.find(Expr(atom));
    return found == names.end() ? atom->name : found->second;
  }
  if (atom->kind == Atom::Kind::Min || atom->kind == Atom::Kind::Max) {
    return fmt::format("{}({}, {})", atom->kind == Atom::Kind::Min ? "min" : "max",
                       toString(atom->left, names), toString(atom->right, names));
  }
  return fmt::format("({} {} {})", operandString(atom->left, names),
                     atom->kind == Atom::Kind::Mod ? '%' : '/', operandString(atom->right, names));
}

/// Appends the sign of `value`, and returns its digits.
std::string appendSign(std::string& text, int64_t value) {
  if (!text.empty()) {
    text += value < 0 ? " - " : " + ";
  } else if (value < 0) {
    text += '-';
  }
  return std::to_string(value).substr(value < 0 ? 1 : 0);
}

}  // namespace

std::string toString(const Expr& expr, const Names& names) {
  std::string text;
  for (const Term& term : expr.terms()) {
    std::vector<std::string> factors;
    if (const std::string digits = appendSign(text, term.coefficient); digits != "1")
      factors.push_back(digits);
    for (const AtomRef& factor : term.factors) factors.push_back(atomString(factor, names));
    text += fmt::format("{}", fmt::join(factors, "*"));
  }
  if (expr.offset() != 0 || expr.isConstant()) {
    const std::string digits = appendSign(text, expr.offset());
    text += digits;
  }
  return text;
}

std::string toString(std::span<const Expr> exprs, const Names& names) {
  std::vector<std::string> parts;
  for (const Expr& expr : exprs) parts.push_back(toString(expr, names));
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

}  // namespace kiln::sym
