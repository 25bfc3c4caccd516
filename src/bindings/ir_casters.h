#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "ir/value.h"

// How the IR's small types look in Python, so that the functions of src/ops can be bound as they are:
// a dtype is NumPy's name for it, a constant size is an int, and a null value is None.

namespace kiln::bindings {

/// A size that is not a constant.
struct Symbolic {
  sym::Expr expr;
};

struct ValueHandle {
  ir::Value value;
};

}  // namespace kiln::bindings

// NOLINTBEGIN(readability-identifier-naming): nanobind chooses these names.
namespace nanobind::detail {

template <>
struct type_caster<kiln::DType> {
  NB_TYPE_CASTER(kiln::DType, const_name("str"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    std::string name;
    const auto parsed = try_cast(source, name) ? kiln::parseDType(name) : std::nullopt;
    if (parsed) value = *parsed;
    return parsed.has_value();
  }

  static handle from_cpp(kiln::DType dtype, rv_policy, cleanup_list*) {
    return nanobind::cast(std::string(kiln::longName(dtype))).release();
  }
};

template <>
struct type_caster<kiln::sym::Expr> {
  NB_TYPE_CASTER(kiln::sym::Expr, const_name("int | Symbolic"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    if (isinstance<kiln::bindings::Symbolic>(source)) {
      value = inst_ptr<kiln::bindings::Symbolic>(source)->expr;
      return true;
    }
    int64_t constant = 0;
    if (!try_cast(source, constant)) return false;
    value = constant;
    return true;
  }

  static handle from_cpp(const kiln::sym::Expr& expr, rv_policy, cleanup_list*) {
    if (expr.isConstant()) return nanobind::cast(expr.offset()).release();
    return nanobind::cast(kiln::bindings::Symbolic{expr}).release();
  }
};

template <>
struct type_caster<kiln::ir::Value> {
  NB_TYPE_CASTER(kiln::ir::Value, const_name("Value"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    const bool isValue = isinstance<kiln::bindings::ValueHandle>(source);
    value = isValue ? inst_ptr<kiln::bindings::ValueHandle>(source)->value : nullptr;
    return isValue || source.is_none();
  }

  static handle from_cpp(const kiln::ir::Value& value, rv_policy, cleanup_list*) {
    return nanobind::cast(kiln::bindings::ValueHandle{value}).release();
  }
};

}  // namespace nanobind::detail
// NOLINTEND(readability-identifier-naming)
