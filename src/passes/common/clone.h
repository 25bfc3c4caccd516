#pragma once

#include "ir/builder.h"

// Copies of blocks. A copy has new values and symbols for all that the block defines, and no `kill`s. What
// the block uses from around it stays as it is. `module` supplies the signatures of the functions that it
// calls.

namespace kiln::passes {

ir::Block cloneBlock(const ir::Module& module, const ir::Block& block);
ir::Function cloneFunction(const ir::Module& module, const ir::Function& function);

/// Adds a copy of the block's nodes, with `arguments` for its parameters and `sizes` substituted, and returns
/// its results. Types are worked out again. If a node cannot take the new sizes, this throws its ModelError
/// and adds nothing.
ir::Values inlineBlock(ir::Builder& builder, const ir::Module& module, const ir::Block& block,
                       const ir::Values& arguments, const sym::Substitution& sizes = {});

/// What a block uses from around it, in the order of first use.
struct Captures {
  /// Constants are not among them.
  ir::Values values;
  /// With those in the types of `values`.
  sym::Exprs sizes;
};
/// `ownSizes` are symbols that the block's parameters define, as those of a closure do.
Captures capturesOf(const ir::Block& block, const sym::Exprs& ownSizes = {});

/// A global function that does what the block does. It takes `captures.values` before the block's parameters,
/// and a call gives it `captures.sizes` as its sizes.
ir::Function outline(const ir::Module& module, const ir::Block& block, const Captures& captures,
                     const sym::Exprs& ownSizes = {});

/// `stem`, with a number added if the module has a function of that name.
std::string unusedFunctionName(const ir::Module& module, const std::string& stem);

}  // namespace kiln::passes
