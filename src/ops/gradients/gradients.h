#pragma once

#include "ir/builder.h"

// The derivatives of single operators. They are made of operators that have derivatives in turn.

namespace kiln::ops {

/// An operator that has none can still be differentiated through its expansion or its formula.
bool hasGradient(const ir::Op& op);

/// An elementwise compute as a node for each step of its formula. Throws ModelError for any other node.
ir::Values spellOutFormula(ir::Builder& builder, const ir::Node& node);

/// Takes the `gradient` of the node's one output back to the float input at `position`. The result has that
/// input's type, or is null if it is zero. Throws ModelError if this use of the operator has no derivative.
ir::Value gradientOf(ir::Builder& builder, const ir::Node& node, size_t position, const ir::Value& gradient);

/// A tensor whose every element is `value`, which takes no memory.
ir::Value filled(ir::Builder& builder, const ir::Type& type, double value);

}  // namespace kiln::ops
