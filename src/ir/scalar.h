#pragma once

#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "ir/arithmetic.h"
#include "ir/value.h"

namespace kiln::ir {

struct ScalarNode;

/// An immutable expression for one element. Shared subexpressions are computed once.
/// Walks recurse over its depth, so build a balanced tree where the number of operands has no limit.
class Scalar {
 public:
  Scalar() = default;
  explicit Scalar(ScalarNode node);

  const ScalarNode* operator->() const { return node_.get(); }
  const ScalarNode& operator*() const { return *node_; }
  const ScalarNode* get() const { return node_.get(); }
  explicit operator bool() const { return node_ != nullptr; }
  DType dtype() const;

 private:
  std::shared_ptr<const ScalarNode> node_;
};

struct ScalarNode {
  enum class Kind : uint8_t { Constant, Index, Load, Apply, Cast, Bitcast, When, Bind, Reduce };

  Kind kind = Kind::Constant;
  DType dtype = DType::F32;
  /// For Apply and Reduce.
  Arithmetic op = Arithmetic::Add;
  std::vector<Scalar> operands;
  /// Index: its value. Load: the indices. When: the conditions. Bind and Reduce: the indices they define.
  sym::Exprs indices;
  /// For Load.
  Value tensor;
  /// For a Constant of a float type, and of any other.
  double real = 0;
  int64_t integer = 0;
  /// For Bind: the graph node to blame for an index out of range. computeOf and routineOf fill it in.
  std::string origin;
};

inline DType Scalar::dtype() const { return node_->dtype; }

/// `value`, converted as by a cast.
Scalar constant(DType dtype, double value);
Scalar integerConstant(DType dtype, int64_t value);
/// The value of an index or size, as an i64.
Scalar indexValue(const sym::Expr& value);
/// The indices must be in range wherever the load is evaluated.
Scalar load(const Value& tensor, sym::Exprs indices);

/// Throws ModelError if the function does not take these dtypes.
Scalar apply(Arithmetic op, std::vector<Scalar> operands);
/// Float to integer saturates and NaN gives 0; integers wrap; to bool is "not zero".
Scalar cast(DType dtype, const Scalar& value);
/// Between number types of one size.
Scalar bitcast(DType dtype, const Scalar& value);

/// `then` where every condition is >= 0, else `otherwise`. Only the chosen one is evaluated, so this
/// guards loads. Conditions that are proven are dropped.
Scalar when(const sym::Exprs& conditions, const Scalar& then, const Scalar& otherwise);

/// Indexing by data: `body`, with `index` (made by sym::index) standing for the i64 `value`.
/// A value outside the index's extent fails the run with an input error that names the node.
Scalar bind(const sym::Expr& index, const Scalar& value, const Scalar& body);

/// Combines `body` over all values of `axes` (made by sym::index) with Add, Mul, Min, Max, And or Or, in any
/// order. With no elements the result is the identity. Cast 16-bit floats to float32 first.
Scalar reduce(Arithmetic op, sym::Exprs axes, const Scalar& body);
Scalar identityOf(Arithmetic op, DType dtype);

inline Scalar operator-(const Scalar& a) { return apply(Arithmetic::Neg, {a}); }
inline Scalar operator+(const Scalar& a, const Scalar& b) { return apply(Arithmetic::Add, {a, b}); }
inline Scalar operator-(const Scalar& a, const Scalar& b) { return apply(Arithmetic::Sub, {a, b}); }
inline Scalar operator*(const Scalar& a, const Scalar& b) { return apply(Arithmetic::Mul, {a, b}); }
inline Scalar operator/(const Scalar& a, const Scalar& b) { return apply(Arithmetic::Div, {a, b}); }
inline Scalar operator+(const Scalar& a, double b) { return a + constant(a.dtype(), b); }
inline Scalar operator-(const Scalar& a, double b) { return a - constant(a.dtype(), b); }
inline Scalar operator*(const Scalar& a, double b) { return a * constant(a.dtype(), b); }
inline Scalar operator/(const Scalar& a, double b) { return a / constant(a.dtype(), b); }
inline Scalar min(const Scalar& a, const Scalar& b) { return apply(Arithmetic::Min, {a, b}); }
inline Scalar max(const Scalar& a, const Scalar& b) { return apply(Arithmetic::Max, {a, b}); }
inline Scalar equal(const Scalar& a, const Scalar& b) { return apply(Arithmetic::Equal, {a, b}); }
inline Scalar less(const Scalar& a, const Scalar& b) { return apply(Arithmetic::Less, {a, b}); }
inline Scalar lessEqual(const Scalar& a, const Scalar& b) { return apply(Arithmetic::LessEqual, {a, b}); }
inline Scalar select(const Scalar& condition, const Scalar& then, const Scalar& otherwise) {
  return apply(Arithmetic::Select, {condition, then, otherwise});
}

/// Calls `visitor` once on each distinct node, operands first.
void visit(const Scalar& root, const std::function<void(const Scalar&)>& visitor);

/// Rebuilds the expression from the leaves up, keeping what is shared. `map` sees each node with its
/// operands already rebuilt.
Scalar transform(const Scalar& root, const std::function<Scalar(const Scalar&)>& map);

/// Replaces free symbols. An index that a Bind or Reduce defines is left alone inside it.
Scalar substitute(const Scalar& root, const sym::Substitution& values);

/// The symbols that the expression needs from outside, including those in the extents of its own indices.
std::set<sym::Expr> freeSymbols(const Scalar& root);

}  // namespace kiln::ir
