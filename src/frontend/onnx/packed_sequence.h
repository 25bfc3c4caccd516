#pragma once

#include "frontend/onnx/context.h"

namespace kiln::frontend::onnx {

bool isSequence(const Datum& datum);
/// Nothing for a sequence that is known to be empty.
std::optional<ItemType> itemTypeOf(const Datum& sequence);
/// What holds for the items of both. Throws ModelError if dtypes or ranks differ.
std::optional<ItemType> join(std::optional<ItemType> a, const std::optional<ItemType>& b);

/// Either kind of sequence in the packed form, as one with items of `type`.
PackedSequence pack(ir::Builder& builder, const Datum& sequence, const ItemType& type);

sym::Expr lengthOf(const Datum& sequence);
/// Positions are in range and not negative.
ir::Value itemAt(const Context& context, const Datum& sequence, const sym::Expr& position);
Datum insertItem(ir::Builder& builder, const Datum& sequence, const sym::Expr& position,
                 const ir::Value& item);
Datum eraseItem(ir::Builder& builder, const Datum& sequence, const sym::Expr& position);

/// The slices of `x` along its first axis, each reshaped to `itemShape`.
PackedSequence packRows(ir::Builder& builder, const ir::Value& x, const ir::Shape& itemShape);

}  // namespace kiln::frontend::onnx
