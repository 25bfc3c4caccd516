#pragma once

#include "eval/environment.h"
#include "ir/module.h"

namespace kiln::eval {

/// The outputs of a node that is defined by a routine. What the routine leaves undefined is 0.
std::vector<Tensor> runRoutine(const ir::Node& node, Environment& environment);

}  // namespace kiln::eval
