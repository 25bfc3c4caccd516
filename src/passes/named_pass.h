#pragma once

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "ir/module.h"

namespace kiln::passes {

using Names = std::vector<std::string>;
using Option = std::variant<bool, int64_t, std::string, DType, Names>;

struct Options : std::map<std::string, Option, std::less<>> {
  using map::map;

  template <typename T>
  const T& get(const std::string& name) const {
    return std::get<T>(at(name));
  }
};

/// A pass as users run it. driver/pass_table.cpp lists them.
struct NamedPass {
  std::string_view name;
  std::string_view summary;
  /// It is given every option, each of its default's kind.
  std::function<ir::Module(const ir::Module&, const Options&)> function;
  Options defaults;

  /// Throws an InputError if the pass has no such option.
  const Option& defaultOf(std::string_view option) const;
  /// Runs the pass and verifies its result. `given` replaces defaults, and must keep their kinds.
  ir::Module run(const ir::Module& module, const Options& given = {}) const;
};

}  // namespace kiln::passes
