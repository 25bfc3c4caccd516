#pragma once

#include <functional>
#include <map>
#include <string>

#include "eval/environment.h"
#include "ir/module.h"

namespace kiln::eval {

/// Given a node's outputs each time that it has run, and may change them. Its inputs are still bound.
using Guide =
    std::function<void(const ir::Node& node, const Environment& environment, std::vector<Datum>& outputs)>;

/// Throws InputError for a wrong input.
Environment bindInputs(const ir::Module& module, const std::map<std::string, Tensor>& inputs);

/// The results of a block whose parameters are bound. Its values are released once they are dead.
/// `module` has the functions that it calls.
std::vector<Datum> runBlock(const ir::Block& block, Environment& environment, const ir::Module& module = {},
                            const Guide& guide = {});

/// The outputs of a node that has a definition, which may be views.
std::vector<Tensor> runNode(const ir::Node& node, Environment& environment);

}  // namespace kiln::eval
