#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "support/dtype.h"
#include "support/error.h"
#include "sym/expr.h"

namespace kiln::ir {

using Integers = std::vector<int64_t>;
using Attribute = std::variant<int64_t, double, std::string, DType, Integers, sym::Exprs>;

/// A node's named parameters.
struct Attributes : std::map<std::string, Attribute, std::less<>> {
  using map::map;

  /// Throws ModelError if the attribute is missing or of another kind.
  template <typename T>
  const T& get(std::string_view name) const {
    const auto found = find(name);
    const T* value = found == end() ? nullptr : std::get_if<T>(&found->second);
    if (value == nullptr) throw ModelError("has no valid attribute {}", quote(name));
    return *value;
  }

  template <typename T>
  T get(std::string_view name, const T& fallback) const {
    return contains(name) ? get<T>(name) : fallback;
  }
};

}  // namespace kiln::ir
