#pragma once

#include "ir/builder.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"

namespace kiln::ops {

/// A value together with its builder, so that derivatives can be written as formulas.
class Term {
 public:
  Term(ir::Builder& builder, ir::Value value) : builder_(&builder), value_(std::move(value)) {}
  operator ir::Value() const { return value_; }

  DType dtype() const { return value_->type.dtype; }
  Term to(DType dtype) const { return {*builder_, cast(*builder_, value_, dtype)}; }
  Term widened() const { return to(workingType(dtype())); }
  /// A constant of this dtype.
  Term number(double value) const { return {*builder_, scalar(dtype(), value)}; }

  template <typename... Terms>
  Term apply(const ir::Op& op, const Terms&... others) const {
    return {*builder_, builder_->add(op, {value_, others...})};
  }

 private:
  ir::Builder* builder_;
  ir::Value value_;
};

inline Term operator-(const Term& a) { return a.apply(kNeg); }
inline Term operator+(const Term& a, const Term& b) { return a.apply(kAdd, b); }
inline Term operator-(const Term& a, const Term& b) { return a.apply(kSub, b); }
inline Term operator*(const Term& a, const Term& b) { return a.apply(kMul, b); }
inline Term operator/(const Term& a, const Term& b) { return a.apply(kDiv, b); }
inline Term operator+(const Term& a, double b) { return a + a.number(b); }
inline Term operator-(const Term& a, double b) { return a - a.number(b); }
inline Term operator-(double a, const Term& b) { return b.number(a) - b; }
inline Term operator*(const Term& a, double b) { return a * a.number(b); }
inline Term operator<(const Term& a, const Term& b) { return a.apply(kLess, b); }
inline Term operator<(const Term& a, double b) { return a < a.number(b); }
inline Term operator>(const Term& a, double b) { return a.number(b) < a; }
inline Term operator<=(const Term& a, double b) { return a.apply(kLessEqual, a.number(b)); }
inline Term equals(const Term& a, const Term& b) { return a.apply(kEqual, b); }
inline Term equals(const Term& a, double b) { return equals(a, a.number(b)); }

inline Term square(const Term& a) { return a * a; }
inline Term where(const Term& condition, const Term& then, const Term& otherwise) {
  return condition.apply(kSelect, then, otherwise);
}
/// `value` or 0. Unlike a product with a mask, these hide a NaN.
inline Term onlyWhere(const Term& condition, const Term& value) {
  return where(condition, value, value.number(0));
}
inline Term exceptWhere(const Term& condition, const Term& value) {
  return where(condition, value.number(0), value);
}

}  // namespace kiln::ops
