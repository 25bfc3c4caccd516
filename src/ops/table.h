#pragma once

#include <span>
#include <string_view>

#include "ir/op.h"

// Every operator that has a definition, by name.

namespace kiln::ops {

/// The operators of one file, which lists them after their definitions. table.cpp lists the families.
struct Family {
  /// Where the manual shows them.
  std::string_view subject;
  std::vector<const ir::Op*> operators;
};

std::span<const Family* const> allFamilies();
std::span<const ir::Op* const> allOperators();

/// Null if there is none of that name.
const ir::Op* findOperator(std::string_view name);
/// Throws an InputError that lists the near matches.
const ir::Op& operatorNamed(std::string_view name);

}  // namespace kiln::ops
