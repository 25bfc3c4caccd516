#include "eval/environment.h"

#include <algorithm>

#include "support/error.h"

namespace kiln::eval {

const Tensor& Environment::tensor(const ir::Value& value) const {
  if (value->constant) return *value->constant;
  const auto found = data_.find(value);
  ensure(found != data_.end(), "a value is used where it does not exist");
  return found->second.tensor;
}

Datum Environment::datum(const ir::Value& value) const {
  const auto found = data_.find(value);
  return found != data_.end() ? found->second : Datum{tensor(value)};
}

Environment Environment::symbolsOnly() const {
  Environment copy;
  copy.symbols_ = symbols_;
  return copy;
}

int64_t Environment::valueOf(const sym::Atom& atom) const {
  if (!atom.isSymbol()) return applyAtom(atom.kind, valueOf(atom.left), valueOf(atom.right));
  const auto found = symbols_.find(atom.id);
  ensure(found != symbols_.end(), "a symbol is used where it has no value");
  return found->second;
}

int64_t Environment::valueOf(const sym::Expr& expr) const {
  int64_t sum = expr.offset();
  bool overflows = false;
  for (const sym::Term& term : expr.terms()) {
    int64_t product = term.coefficient;
    for (const sym::AtomRef& factor : term.factors) {
      overflows |= __builtin_mul_overflow(product, valueOf(*factor), &product);
    }
    overflows |= __builtin_add_overflow(sum, product, &sum);
  }
  if (overflows) throw InputError("the size {} overflows 64 bits", expr);
  return sum;
}

Tensor::Dims Environment::valuesOf(const sym::Exprs& exprs) const {
  Tensor::Dims values;
  for (const sym::Expr& expr : exprs) values.push_back(valueOf(expr));
  return values;
}

int64_t applyAtom(sym::Atom::Kind kind, int64_t left, int64_t right) {
  using Kind = sym::Atom::Kind;
  if (kind == Kind::Min) return std::min(left, right);
  if (kind == Kind::Max) return std::max(left, right);
  if (right == 0) return 0;
  if (right == -1) return kind == Kind::Mod ? 0 : static_cast<int64_t>(-static_cast<uint64_t>(left));
  const int64_t remainder = left % right;
  const bool roundedUp = remainder != 0 && (remainder < 0) != (right < 0);
  if (kind == Kind::Mod) return roundedUp ? remainder + right : remainder;
  return left / right - (roundedUp ? 1 : 0);
}

void checkIndex(int64_t index, int64_t size, const std::string& origin) {
  if (index < 0 || index >= size) {
    throw InputError("node {} has an index out of range: {} for size {}", quote(origin), index, size);
  }
}

}  // namespace kiln::eval
