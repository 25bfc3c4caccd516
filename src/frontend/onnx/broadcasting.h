#pragma once

#include "frontend/onnx/context.h"

namespace kiln::frontend::onnx {

/// The operators broadcast only a constant 1. This stretches, ahead of them, the axes of `operands` that may
/// turn out to be 1 at run time: those that are at most 1, and those whose size depends on data.
/// Sizes that follow from the shapes of the model's inputs are stretched only if they share no dimension, and
/// ahead of a product only if a dimension meets a constant, or meets another at their inputs' sole junction
/// (see product_inputs.h). The others must agree, which keeps kernels fast.
ir::Values alignOperands(const Context& context, ir::Values operands);

/// Broadcasts `x` and `shape` against each other, by the same rules.
ir::Value expand(const Context& context, ir::Value x, ir::Shape shape);

/// Stretches only `x`, for an operand that broadcasts one way.
ir::Value stretchTo(const Context& context, ir::Value x, const ir::Shape& shape);

/// Stretches the batch axes of a matrix product's factors. The rules are stricter than ahead of a product,
/// since attention must still be recognised: no size that depends on data is stretched.
ir::Values alignFactors(const Context& context, const ir::Value& a, const ir::Value& b);

/// Its two steps, for other products: the size that two broadcast to, and `x` with the sizes of `shape`.
sym::Expr commonSizeOfFactors(const Context& context, const sym::Expr& a, const sym::Expr& b);
ir::Value stretchFactor(const Context& context, ir::Value x, const ir::Shape& shape);

}  // namespace kiln::frontend::onnx
