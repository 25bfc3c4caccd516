#pragma once

#include <string>
#include <vector>

#include "ir/module.h"

namespace kiln::driver {

/// A back end's function as a model of its own, with the inputs input_0, input_1 and so on. A
/// dimension that was a formula is a symbol such as size_0, whose entry in the metadata is that formula.
struct RegionModule {
  ir::Module module;
  /// The function's sizes that no parameter has as a whole dimension, and that its nodes need all the same.
  /// After the parameters, the module has an input f32[0, size] for each.
  sym::Exprs extraSizes;
};

RegionModule regionModule(const ir::Module& module, const ir::Function& function);

/// A module whose large constants have become its last inputs, so that its text is short.
struct LiftedModule {
  ir::Module module;
  std::vector<Tensor> constants;
};

LiftedModule liftConstants(const ir::Module& module);

}  // namespace kiln::driver
