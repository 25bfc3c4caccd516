#pragma once

#include "frontend/onnx/context.h"

namespace kiln::frontend::onnx {

/// The operators broadcast only a constant 1. This stretches, ahead of them, the axes of `operands` that may
/// turn out to be 1 at run time: those that are at most 1, and those whose size depends on data.
/// Sizes that follow from the shapes of the model's inputs are stretched only if they share no dimension, and
/// ahead of a product only if a dimension meets a constant. The others must agree, which keeps kernels fast.
ir::Values alignOperands(const Context& context, ir::Values operands);

/// Broadcasts `x` and `shape` against each other, by the same rules.
ir::Value expand(const Context& context, ir::Value x, ir::Shape shape);

}  // namespace kiln::frontend::onnx
