#pragma once

#include "ir/op.h"

// Small pieces of scalar expressions that the definitions share.

namespace kiln::ops {

inline ir::Scalar both(const ir::Scalar& a, const ir::Scalar& b) {
  return ir::apply(ir::Arithmetic::And, {a, b});
}
inline ir::Scalar either(const ir::Scalar& a, const ir::Scalar& b) {
  return ir::apply(ir::Arithmetic::Or, {a, b});
}
inline ir::Scalar negation(const ir::Scalar& a) { return ir::apply(ir::Arithmetic::Not, {a}); }
inline ir::Scalar isZero(const ir::Scalar& a) { return ir::equal(a, ir::constant(a.dtype(), 0)); }
inline ir::Scalar floorOf(const ir::Scalar& a) { return ir::apply(ir::Arithmetic::Floor, {a}); }
inline ir::Scalar ceilOf(const ir::Scalar& a) { return ir::apply(ir::Arithmetic::Ceil, {a}); }
inline ir::Scalar magnitude(const ir::Scalar& a) { return ir::apply(ir::Arithmetic::Abs, {a}); }
inline ir::Scalar atLeast(const ir::Scalar& a, double lowest) {
  return ir::max(a, ir::constant(a.dtype(), lowest));
}

/// `value` where `condition` holds, and 0 elsewhere.
inline ir::Scalar zeroUnless(const ir::Scalar& condition, const ir::Scalar& value) {
  return ir::select(condition, value, ir::constant(value.dtype(), 0));
}

/// An index or a size as a number.
inline ir::Scalar indexAs(DType dtype, const sym::Expr& index) {
  return ir::cast(dtype, ir::indexValue(index));
}

/// Whether `value` lies in [0, last].
inline ir::Scalar isWithin(const ir::Scalar& value, const sym::Expr& last) {
  return both(ir::lessEqual(ir::constant(value.dtype(), 0), value),
              ir::lessEqual(value, indexAs(value.dtype(), last)));
}

/// A whole number as an i64 in [0, last]. NaN gives 0.
inline ir::Scalar clampIndex(const ir::Scalar& value, const sym::Expr& last) {
  return ir::min(atLeast(ir::cast(DType::I64, value), 0), ir::indexValue(last));
}

/// x[indices], with the i64 `position` in the place of the index of `axis`. It is checked as by ir::bind.
inline ir::Scalar loadAt(const ir::Value& x, sym::Exprs indices, size_t axis, const ir::Scalar& position) {
  indices[axis] = sym::index("at", x->type.shape[axis]);
  return ir::bind(indices[axis], position, ir::load(x, indices));
}

/// `list` with another entry in one place.
inline sym::Exprs replaced(sym::Exprs list, size_t place, const sym::Expr& entry) {
  list[place] = entry;
  return list;
}

inline sym::Exprs without(sym::Exprs list, size_t place) {
  list.erase(list.begin() + place);
  return list;
}

inline sym::Exprs joined(sym::Exprs first, std::span<const sym::Expr> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// An attribute of the kind Size, which must not be negative.
inline const sym::Expr& sizeAttribute(ir::Call& call, std::string_view name) {
  const auto& sizes = call.attributes.get<sym::Exprs>(name);
  call.requireNonNegative(sizes[0], fmt::format("has the negative {} {{}}", name), sizes);
  return sizes[0];
}

inline bool flagAttribute(const ir::Call& call, std::string_view name) {
  return call.attributes.get<int64_t>(name) != 0;
}

}  // namespace kiln::ops
