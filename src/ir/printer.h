#pragma once

#include <string>

#include "ir/module.h"

namespace kiln::ir {

/// The module as text, one node to a line. Equal modules give equal text. A small constant is written out
/// where it is used, and a large one is shown by its type and a hash of its elements.
std::string print(const Module& module);

}  // namespace kiln::ir
