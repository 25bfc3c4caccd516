#pragma once

#include "ir/builder.h"

// Adds the `if` and `loop` of structure.h, working out their types and the symbols that they define.

namespace kiln::ir {

/// Throws ModelError if the results of the blocks differ in number, dtype or rank.
Values addIf(Builder& builder, const Value& condition, Block then, Block otherwise);

/// `trip` is the index that `body` counts with. Where a parameter's dimension is not that of its initial
/// value, it is a new size symbol and may change from trip to trip.
Values addLoop(Builder& builder, const sym::Expr& trip, Values initial, Block body, bool conditional = false);

}  // namespace kiln::ir
