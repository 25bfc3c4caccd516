#include "sym/expr.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "support/error.h"
#include "sym/atoms.h"
#include "sym/bounds.h"

namespace kiln::sym {
namespace {

int64_t checkedAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw ModelError("a size overflows 64 bits: {} + {}", a, b);
  return sum;
}

int64_t checkedMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw ModelError("a size overflows 64 bits: {} * {}", a, b);
  return product;
}

std::strong_ordering compareFactors(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return b.factors.size() <=> a.factors.size();
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const auto order = compare(*a.factors[i], *b.factors[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

uint64_t mixHashes(uint64_t hash, uint64_t word) {
  constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
  return std::rotl(hash * kOddMultiplier + word, 29) * kOddMultiplier;
}

Expr makeSymbol(Atom atom) {
  static std::atomic<uint64_t> nextId{1};
  atom.id = nextId++;
  atom.hash = atom.id;
  return Expr(std::make_shared<const Atom>(std::move(atom)));
}

template <typename Visit>
bool anySymbol(const Expr& expr, const Visit& visit) {
  for (const Term& term : expr.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->isSymbol() ? visit(atom) : anySymbol(atom->left, visit) || anySymbol(atom->right, visit)) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

Expr::Expr(AtomRef atom) : terms_(std::make_shared<const std::vector<Term>>(1, Term{1, {std::move(atom)}})) {}

Expr::Expr(std::vector<Term> terms, int64_t offset) : offset_(offset) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compareFactors(a, b) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset_ = checkedAdd(offset_, term.coefficient);
    } else if (!merged.empty() && compareFactors(merged.back(), term) == 0) {
      merged.back().coefficient = checkedAdd(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

const Atom* Expr::asAtom() const {
  if (offset_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

bool Expr::isSymbol() const { return asAtom() != nullptr && asAtom()->isSymbol(); }

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.isSymbol()) return a.id <=> b.id;
  const auto order = a.left <=> b.left;
  return order != 0 ? order : a.right <=> b.right;
}

std::strong_ordering operator<=>(const Expr& a, const Expr& b) {
  if (a.terms_ != b.terms_) {
    const auto left = a.terms();
    const auto right = b.terms();
    if (left.size() != right.size()) return left.size() <=> right.size();
    for (size_t i = 0; i < left.size(); ++i) {
      if (const auto order = compareFactors(left[i], right[i]); order != 0) return order;
      if (left[i].coefficient != right[i].coefficient) return left[i].coefficient <=> right[i].coefficient;
    }
  }
  return a.offset_ <=> b.offset_;
}

Expr makeAtom(Atom::Kind kind, const Expr& left, const Expr& right) {
  const Range range = rangeOf(kind, left, right);
  if (range.lowest == range.highest) return range.lowest;
  const uint64_t hash = mixHashes(mixHashes(static_cast<uint64_t>(kind), hashOf(left)), hashOf(right));
  return Expr(std::make_shared<const Atom>(Atom{.kind = kind,
                                                .left = left,
                                                .right = right,
                                                .range = range,
                                                .involvesIndex = involvesIndex(left) || involvesIndex(right),
                                                .hash = hash}));
}

Expr size(std::string name) { return symbol(std::move(name), {0, kMaxSize}); }

Expr symbol(std::string name, Range range) { return makeSymbol({.name = std::move(name), .range = range}); }

Expr index(std::string name, const Expr& extent) {
  const int64_t highest = std::clamp<int64_t>(rangeOf(extent).highest, 1, kMaxSize) - 1;
  return makeSymbol({.kind = Atom::Kind::Index,
                     .name = std::move(name),
                     .left = extent,
                     .range = {0, highest},
                     .involvesIndex = true});
}

const Expr& extentOf(const Expr& index) {
  const Atom* atom = index.asAtom();
  ensure(atom != nullptr && atom->kind == Atom::Kind::Index, "only an index has an extent");
  return atom->left;
}

Exprs extentsOf(std::span<const Expr> indices) {
  Exprs extents;
  for (const Expr& index : indices) extents.push_back(extentOf(index));
  return extents;
}

Expr operator+(const Expr& a, const Expr& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {std::move(terms), checkedAdd(a.offset(), b.offset())};
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) {
      Term& term = terms.emplace_back(Term{checkedMultiply(left.coefficient, right.coefficient), {}});
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors),
                         [](const AtomRef& x, const AtomRef& y) { return compare(*x, *y) < 0; });
    }
    if (b.offset() != 0) terms.push_back({checkedMultiply(left.coefficient, b.offset()), left.factors});
  }
  for (const Term& right : b.terms()) {
    if (a.offset() != 0) terms.push_back({checkedMultiply(right.coefficient, a.offset()), right.factors});
  }
  return {std::move(terms), checkedMultiply(a.offset(), b.offset())};
}

Expr product(std::span<const Expr> factors) {
  if (std::ranges::find(factors, Expr(0)) != factors.end()) return 0;
  Expr result = 1;
  for (const Expr& factor : factors) result *= factor;
  return result;
}

Expr min(const Expr& a, const Expr& b) {
  if (rangeOf(a).highest <= rangeOf(b).lowest) return a;
  if (rangeOf(b).highest <= rangeOf(a).lowest) return b;
  if (provesAtMost(a, b)) return a;
  if (provesAtMost(b, a)) return b;
  return makeAtom(Atom::Kind::Min, std::min(a, b), std::max(a, b));
}

Expr max(const Expr& a, const Expr& b) {
  if (rangeOf(a).highest <= rangeOf(b).lowest) return b;
  if (rangeOf(b).highest <= rangeOf(a).lowest) return a;
  if (provesAtMost(a, b)) return b;
  if (provesAtMost(b, a)) return a;
  return makeAtom(Atom::Kind::Max, std::min(a, b), std::max(a, b));
}

Expr substitute(const Expr& expr, const Substitution& values) {
  if (!anySymbol(expr, [&](const AtomRef& atom) { return values.contains(Expr(atom)); })) return expr;
  return mapFactors(expr, [&](const AtomRef& atom) {
    if (atom->isSymbol()) {
      const auto found = values.find(Expr(atom));
      return found == values.end() ? Expr(atom) : found->second;
    }
    const Expr left = substitute(atom->left, values);
    const Expr right = substitute(atom->right, values);
    switch (atom->kind) {
      case Atom::Kind::FloorDiv: return floorDiv(left, right);
      case Atom::Kind::Mod: return mod(left, right);
      case Atom::Kind::Min: return min(left, right);
      default: return max(left, right);
    }
  });
}

Exprs substitute(std::span<const Expr> exprs, const Substitution& values) {
  Exprs result;
  for (const Expr& expr : exprs) result.push_back(substitute(expr, values));
  return result;
}

void collectSymbols(const Expr& expr, std::set<Expr>& symbols) {
  anySymbol(expr, [&](const AtomRef& atom) {
    symbols.emplace(atom);
    return false;
  });
}

bool involvesIndex(const Expr& expr) {
  return std::ranges::any_of(expr.terms(), [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const AtomRef& atom) { return atom->involvesIndex; });
  });
}

size_t countAtoms(const Expr& expr) {
  size_t count = 0;
  for (const Term& term : expr.terms()) {
    for (const AtomRef& atom : term.factors) {
      count += atom->isSymbol() ? 1 : 1 + countAtoms(atom->left) + countAtoms(atom->right);
    }
  }
  return count;
}

uint64_t hashOf(const Expr& expr) {
  auto hash = static_cast<uint64_t>(expr.offset());
  for (const Term& term : expr.terms()) {
    hash = mixHashes(hash, term.coefficient);
    for (const AtomRef& atom : term.factors) hash = mixHashes(hash, atom->hash);
  }
  return hash;
}

bool dependsOn(const Expr& expr, const Expr& symbol) {
  const Atom* wanted = symbol.asAtom();
  return anySymbol(expr, [&](const AtomRef& atom) { return atom.get() == wanted; });
}

std::optional<Expr> strideOf(const Expr& expr, const Expr& symbol) {
  std::vector<Term> terms;
  for (Term term : expr.terms()) {
    const auto found = std::ranges::find(term.factors, symbol.asAtom(), &AtomRef::get);
    const bool linear = found != term.factors.end();
    if (linear) term.factors.erase(found);
    if (dependsOn(toExpr(term), symbol)) return std::nullopt;
    if (linear) terms.push_back(std::move(term));
  }
  return Expr(std::move(terms), 0);
}

Expr flatten(std::span<const Expr> indices, std::span<const Expr> shape) {
  Expr position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + indices[axis];
  return recombine(position);
}

Exprs unflatten(const Expr& position, std::span<const Expr> shape) {
  Exprs indices(shape.size());
  size_t outermost = 0;
  while (outermost < shape.size() && shape[outermost] == 1) ++outermost;
  Expr stride = 1;
  for (size_t axis = shape.size(); axis-- > outermost;) {
    const Expr quotient = floorDiv(position, stride);
    indices[axis] = axis == outermost ? quotient : mod(quotient, shape[axis]);
    stride *= shape[axis];
  }
  return indices;
}

}  // namespace kiln::sym
