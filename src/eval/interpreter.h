#pragma once

#include "eval/environment.h"
#include "ir/module.h"

namespace kiln::eval {

/// The results of a block whose parameters are bound. Its values are released once they are dead.
std::vector<Tensor> runBlock(const ir::Block& block, Environment& environment);

/// The outputs of a node, which may be views. The symbols that it defines are bound.
std::vector<Tensor> runNode(const ir::Node& node, Environment& environment);

}  // namespace kiln::eval
