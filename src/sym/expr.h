#pragma once

#include <fmt/core.h>

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace kiln::sym {

/// No size is larger than this.
constexpr int64_t kMaxSize = int64_t{1} << 48;

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient = 1;
  std::vector<AtomRef> factors;
};

/// An immutable integer expression, kept as a sorted sum of products so that equal polynomials compare
/// equal. Arithmetic that overflows 64 bits throws ModelError.
class Expr {
 public:
  Expr(int64_t value = 0) : offset_(value) {}
  Expr(std::vector<Term> terms, int64_t offset);
  explicit Expr(AtomRef atom);

  std::optional<int64_t> constant() const { return terms_ ? std::nullopt : std::optional(offset_); }
  bool isConstant() const { return !terms_; }
  /// The atom, if the expression is exactly one atom.
  const Atom* asAtom() const;
  bool isSymbol() const;

  std::span<const Term> terms() const { return terms_ ? std::span(*terms_) : std::span<const Term>(); }
  int64_t offset() const { return offset_; }

  /// Compares structure, not value: the order is for use in maps. To compare values, see bounds.h.
  friend std::strong_ordering operator<=>(const Expr& a, const Expr& b);
  friend bool operator==(const Expr& a, const Expr& b) { return (a <=> b) == 0; }

 private:
  std::shared_ptr<const std::vector<Term>> terms_;
  int64_t offset_ = 0;
};

/// An inclusive interval. The ends of int64_t stand for no bound.
struct Range {
  int64_t lowest = INT64_MIN;
  int64_t highest = INT64_MAX;
};

struct Atom {
  enum class Kind : uint8_t { Symbol, Index, FloorDiv, Mod, Min, Max };

  Kind kind = Kind::Symbol;
  /// A symbol's identity; its name is only for people.
  uint64_t id = 0;
  std::string name;
  /// The operands. An index keeps its extent in `left`.
  Expr left;
  Expr right;
  Range range;
  bool involvesIndex = false;
  uint64_t hash = 0;

  bool isSymbol() const { return kind <= Kind::Index; }
};

using Exprs = std::vector<Expr>;
using Substitution = std::map<Expr, Expr>;

/// Each call makes a new symbol, whatever its name.
Expr size(std::string name);
Expr symbol(std::string name, Range range = {});
/// A symbol that ranges over [0, extent).
Expr index(std::string name, const Expr& extent);
const Expr& extentOf(const Expr& index);
Exprs extentsOf(std::span<const Expr> indices);

Expr operator+(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
inline Expr operator-(const Expr& a) { return a * -1; }
inline Expr operator-(const Expr& a, const Expr& b) { return a + -b; }
inline Expr& operator+=(Expr& a, const Expr& b) { return a = a + b; }
inline Expr& operator*=(Expr& a, const Expr& b) { return a = a * b; }
Expr product(std::span<const Expr> factors);

/// Both round towards minus infinity and give 0 for a divisor of 0, except that a symbolic factor
/// cancels: (n * 4) / n is 4.
Expr floorDiv(const Expr& a, const Expr& b);
Expr mod(const Expr& a, const Expr& b);
/// For a positive divisor.
inline Expr ceilDiv(const Expr& a, const Expr& b) { return floorDiv(a + b - 1, b); }
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

/// Replaces symbols and simplifies again.
Expr substitute(const Expr& expr, const Substitution& values);
Exprs substitute(std::span<const Expr> exprs, const Substitution& values);

void collectSymbols(const Expr& expr, std::set<Expr>& symbols);
bool dependsOn(const Expr& expr, const Expr& symbol);
bool involvesIndex(const Expr& expr);
/// How long the expression is when written out.
size_t countAtoms(const Expr& expr);
/// Equal for equal expressions, and seldom for others. It differs between runs, so nothing may go by its
/// order.
uint64_t hashOf(const Expr& expr);

/// The c for which expr = c * symbol + (something without the symbol), if there is one.
std::optional<Expr> strideOf(const Expr& expr, const Expr& symbol);

/// Undoes the splitting of an index where that removes divisions: (i / 4) * 4 + i % 4 becomes i.
Expr recombine(const Expr& expr);

/// The row-major position of `indices` in `shape`, and the way back.
Expr flatten(std::span<const Expr> indices, std::span<const Expr> shape);
Exprs unflatten(const Expr& position, std::span<const Expr> shape);

/// Symbols print as their entry in `names` if they have one, and otherwise as their own name.
std::string toString(const Expr& expr, const std::map<Expr, std::string>& names = {});
/// "[batch, 3]"
std::string toString(std::span<const Expr> exprs, const std::map<Expr, std::string>& names = {});

}  // namespace kiln::sym

template <>
struct fmt::formatter<kiln::sym::Expr> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const kiln::sym::Expr& expr, format_context& context) {
    return fmt::format_to(context.out(), "{}", kiln::sym::toString(expr));
  }
};
