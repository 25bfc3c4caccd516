#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/op.h"

namespace kiln::frontend::onnx {

/// The elements of a small integer or bool tensor in row-major order, each as far as it is known.
using KnownElements = std::vector<std::optional<sym::Expr>>;

/// Gives the element of a tensor at a row-major position, if it is known.
using ElementLookup = std::function<std::optional<sym::Expr>(const ir::Value&, int64_t)>;

/// Evaluates an integer or bool compute of fixed shape on size expressions. Symbolic i64 and i32
/// arithmetic is taken not to overflow.
KnownElements evaluateOnSizes(const ir::Compute& compute, const ElementLookup& lookup);

}  // namespace kiln::frontend::onnx
