#pragma once

#include <optional>

#include "ir/builder.h"

// Following one element back through the nodes that make it.

namespace kiln::passes {

struct Element {
  ir::Value tensor;
  sym::Exprs indices;
};

/// Fresh indices over a shape, with 0 for each size of 1.
sym::Exprs indicesOver(const ir::Shape& shape);
/// The element that goes with these indices of a shape that the tensor broadcasts to.
Element broadcastElement(const ir::Value& tensor, const sym::Exprs& indices);

/// The element that a view gives, if the tensor is made by one.
std::optional<Element> throughView(const ir::Builder& builder, const Element& element);
/// The number that all elements of a constant are, or of a view of one.
std::optional<double> uniformValue(const ir::Builder& builder, ir::Value tensor);
/// The factor, if the node multiplies or divides its operand at `position` by one finite number.
std::optional<double> factorOf(const ir::Builder& builder, const ir::Node& node, size_t position);

/// An i64 element as a formula of its indices and of sizes, if it is a linear one that cannot wrap.
std::optional<sym::Expr> formulaOf(const ir::Builder& builder, const Element& element);

}  // namespace kiln::passes
