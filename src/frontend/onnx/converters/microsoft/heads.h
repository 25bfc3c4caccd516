#pragma once

#include "frontend/onnx/context.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/layers/attention.h"
#include "ops/layers/rotary.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"

// What the attention operators of com.microsoft share.

namespace kiln::frontend::onnx::microsoft {

/// [batch, tokens, features] as [batch, heads, tokens, head size].
inline ir::Value toHeads(const Context& context, const ir::Value& x, const sym::Expr& heads) {
  const ir::Shape& shape = x->type.shape;
  context.require(-sym::mod(shape[2], heads), "cannot divide {} features into {} heads", {shape[2], heads});
  const ir::Value split =
      ops::reshape(context.builder, x, {shape[0], shape[1], heads, sym::floorDiv(shape[2], heads)});
  return ops::transpose(context.builder, split, {0, 2, 1, 3});
}

inline ir::Value fromHeads(ir::Builder& builder, const ir::Value& x) {
  const ir::Shape& shape = x->type.shape;
  return ops::reshape(builder, ops::transpose(builder, x, {0, 2, 1, 3}),
                      {shape[0], shape[2], shape[1] * shape[3]});
}

/// A scale of 0 stands for the default.
inline std::optional<double> scoreScale(const Context& context) {
  const double scale = context.real("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

/// The positions [1, tokens] that start at `first`, or [batch, tokens] if that is a column.
inline ir::Value positionsFrom(ir::Builder& builder, const ir::Value& first, const sym::Expr& tokens) {
  const ir::Value steps = ops::reshape(builder, ops::iota(builder, tokens), {1, tokens});
  return ops::add(builder, steps, ops::cast(builder, first, DType::I64));
}

/// Turns heads by the rows of the cosines in input `slot`, and of the sines after it, at `positions`.
inline ir::Value rotated(const Context& context, const ir::Value& heads, const ir::Value& positions,
                         size_t slot, bool interleaved) {
  ir::Builder& builder = context.builder;
  const auto rows = [&](size_t table) {
    return ops::unsqueeze(builder, ops::gather(builder, context.ofRank(table, 2), positions, 0), {1});
  };
  return builder.add(ops::kRotaryEmbedding, {heads, rows(slot), rows(slot + 1)},
                     {{"interleaved", int64_t{interleaved}}});
}

}  // namespace kiln::frontend::onnx::microsoft
