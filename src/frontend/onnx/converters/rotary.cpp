#include "frontend/onnx/operators.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/movement/concat.h"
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
  table = ops::cast(builder, table, ops::workingType(context[0]->type.dtype));
  return ops::unsqueeze(builder, table, {context[0]->type.rank() == 4 ? 1 : 2});
}

ir::Value rotaryEmbedding(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value x = ops::cast(builder, inputByHeads(context), ops::workingType(context[0]->type.dtype));
  ir::Shape shape = x->type.shape;
  const int64_t given = context.integer("rotary_embedding_dim", 0);
  const sym::Expr width = given == 0 ? shape[3] : given;
  context.require(-sym::mod(width, 2), "cannot pair up {} features", {width});
  const sym::Expr pairs = sym::floorDiv(width, 2);
  const bool interleaved = context.flag("interleaved");

  const ir::Value cosines = anglesOf(context, 1, pairs);
  const ir::Value sines = anglesOf(context, 2, pairs);
  const ir::Value real = ops::sliceAxis(builder, x, 3, 0, pairs, interleaved ? 2 : 1);
  const ir::Value imaginary =
      ops::sliceAxis(builder, x, 3, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  const int64_t partAxis = interleaved ? 4 : 3;
  const auto mix = [&](const ir::Value& first, const ir::Op& sign, const ir::Value& second) {
    const ir::Value sum =
        builder.add(sign, {ops::mul(builder, first, cosines), ops::mul(builder, second, sines)});
    return ops::unsqueeze(builder, sum, {partAxis});
  };
  const ir::Value rotated =
      ops::concat(builder, {mix(real, ops::kSub, imaginary), mix(imaginary, ops::kAdd, real)}, partAxis);
  const sym::Expr rest = std::exchange(shape[3], width) - width;
  ir::Value y = ops::reshape(builder, rotated, shape);
  if (rest != 0) y = ops::concat(builder, {y, ops::sliceAxis(builder, x, 3, width, rest)}, 3);
  return ops::reshape(builder, ops::cast(builder, y, context[0]->type.dtype), context[0]->type.shape);
}

}  // namespace

Converters rotaryConverters() { return {{"RotaryEmbedding", rotaryEmbedding}}; }

}  // namespace kiln::frontend::onnx
