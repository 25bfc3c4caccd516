#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/module.h"

// Which global functions use which. Taking a function as a value counts as a use, as a call does.

namespace kiln::passes {

using Names = std::vector<std::string>;

/// The functions that the block's nodes name, once for each node.
Names functionsUsedIn(const ir::Block& block);

/// `roots` and all that they use, directly or not.
std::set<std::string> reachableFrom(const ir::Module& module, Names roots);

/// Whether the attributes of a function forbid replacing its calls by its body.
bool staysCalled(const ir::Function& function);

struct CallOrder {
  /// Each function comes after those that it uses, except where they also use it.
  Names calleesFirst;
  /// The functions that can reach themselves.
  std::set<std::string> recursive;
};
CallOrder callOrderOf(const ir::Module& module);

}  // namespace kiln::passes
