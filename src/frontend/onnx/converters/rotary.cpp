#include "ops/layers/rotary.h"

#include "frontend/onnx/operators.h"
#include "ops/indexing/gather.h"
#include "ops/movement/movement.h"

namespace kiln::frontend::onnx {
namespace {

/// The input as it is if it has rank 4, and otherwise as [batch, tokens, heads, head size].
ir::Value inputByHeads(Context& context) {
  if (context[0]->type.rank() == 4) return context[0];
  const ir::Shape& shape = context.ofRank(0, 3)->type.shape;
  const int64_t heads = context.integer("num_heads");
  if (heads < 1) throw ModelError("needs a positive num_heads, not {}", heads);
  context.require(-sym::mod(shape[2], heads), "cannot divide {} features into {} heads", {shape[2], heads});
  return ops::reshape(context.builder, context[0],
                      {shape[0], shape[1], heads, sym::floorDiv(shape[2], heads)});
}

/// The cosines or sines of each token, with an axis of size 1 for the heads.
ir::Value anglesOf(Context& context, size_t slot, const sym::Expr& pairs) {
  ir::Builder& builder = context.builder;
  ir::Value table = context.ofRank(slot, context.has(3) ? 2 : 3);
  context.requireEqual(table->type.shape.back(), pairs, "has {} angles for {} pairs of features");
  if (context.has(3)) table = ops::gather(builder, table, context.ofRank(3, 2), 0);
  return ops::unsqueeze(builder, table, {context[0]->type.rank() == 4 ? 1 : 2});
}

ir::Value rotaryEmbedding(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value x = inputByHeads(context);
  const int64_t given = context.integer("rotary_embedding_dim", 0);
  const sym::Expr width = given == 0 ? x->type.shape[3] : given;
  context.require(-sym::mod(width, 2), "cannot pair up {} features", {width});
  const sym::Expr pairs = sym::floorDiv(width, 2);
  const ir::Value y =
      builder.add(ops::kRotaryEmbedding, {x, anglesOf(context, 1, pairs), anglesOf(context, 2, pairs)},
                  {{"interleaved", int64_t{context.flag("interleaved")}}});
  return ops::reshape(builder, y, context[0]->type.shape);
}

}  // namespace

Converters rotaryConverters() { return {{"RotaryEmbedding", rotaryEmbedding}}; }

}  // namespace kiln::frontend::onnx
