#include "ops/layers/attention.h"

#include <algorithm>
#include <cmath>

#include "frontend/onnx/operators.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/movement/pad.h"

namespace kiln::frontend::onnx {
namespace {

/// An input as [batch, heads, tokens, head size], which it may be already.
ir::Value splitHeads(Context& context, size_t slot, std::string_view headsAttribute) {
  if (context[slot]->type.rank() == 4) return context[slot];
  const ir::Shape& shape = context.ofRank(slot, 3)->type.shape;
  const int64_t heads = context.integer(headsAttribute);
  if (heads < 1) throw ModelError("needs a positive {}, not {}", headsAttribute, heads);
  context.require(-sym::mod(shape[2], heads), "cannot divide {} features into {} heads", {shape[2], heads});
  const ir::Value split = ops::reshape(context.builder, context[slot],
                                       {shape[0], shape[1], heads, sym::floorDiv(shape[2], heads)});
  return ops::transpose(context.builder, split, {0, 2, 1, 3});
}

/// Back to the form and the dtype of the first input.
ir::Value joinHeads(Context& context, const ir::Value& x) {
  ir::Value y = ops::cast(context.builder, x, context[0]->type.dtype);
  if (context[0]->type.rank() == 4) return y;
  const ir::Shape& shape = x->type.shape;
  return ops::reshape(context.builder, ops::transpose(context.builder, y, {0, 2, 1, 3}),
                      {shape[0], shape[2], shape[1] * shape[3]});
}

ir::Value withPast(Context& context, size_t slot, size_t pastSlot) {
  const ir::Value x = splitHeads(context, slot, "kv_num_heads");
  return context.has(pastSlot) ? ops::concat(context.builder, {context[pastSlot], x}, 2) : x;
}

/// Keys beyond the mask's end are hidden.
void takeMask(Context& context, ops::Attention& attention) {
  const ir::Value& given = context.ofRankAtLeast(3, 1);
  const bool isBool = given->type.dtype == DType::Bool;
  ir::Value& mask = isBool ? attention.mask : attention.bias;
  mask = isBool || isFloat(given->type.dtype) ? given : ops::cast(context.builder, given, DType::F32);
  const sym::Expr& covered = mask->type.shape.back();
  const sym::Expr& keys = attention.keyCount();
  if (covered == keys || (covered == 1 && context.opset < 24)) return;
  context.require(keys - covered, "has a mask for {} keys of {}", {covered, keys});
  const sym::Exprs before(mask->type.rank());
  sym::Exprs after = before;
  after.back() = keys - covered;
  mask =
      ops::pad(context.builder, mask, before, after, ops::scalar(mask->type.dtype, isBool ? 0 : -INFINITY));
}

std::optional<int64_t> windowSize(Context& context, std::string_view name) {
  const int64_t size = context.integer(name, -1);
  if (size < -1) throw ModelError("needs window sizes of -1 or more, not {}", size);
  return size == -1 ? std::nullopt : std::optional(size);
}

ir::Values attention(Context& context) {
  ir::Builder& builder = context.builder;
  if (context.has(4) != context.has(5)) throw ModelError("needs past keys and past values together");
  if (context.has(4) && context.has(6)) throw ModelError("cannot have both a past and lengths of keys");
  ops::Attention a{.queries = splitHeads(context, 0, "q_num_heads"),
                   .keys = withPast(context, 1, 4),
                   .values = withPast(context, 2, 5),
                   .softCap = std::max(context.real("softcap", 0), 0.0),
                   .before = windowSize(context, "left_window_size"),
                   .after = context.flag("is_causal") ? 0 : windowSize(context, "right_window_size")};
  if (context.hasAttribute("scale")) a.scale = context.real("scale");
  if (context.dtype("softmax_precision", DType::F32) == DType::F64)
    a.queries = ops::cast(builder, a.queries, DType::F64);
  // That keeps the weights from being rounded to 16 bits.
  const ir::Value present = a.values;
  a.values = ops::cast(builder, present, ops::workingType(present->type.dtype));
  if (context.has(3)) takeMask(context, a);
  if (context.has(6)) a.lengths = ops::reshape(builder, context[6], {a.queries->type.shape[0]});
  // The queries follow the past, or are the last of the keys that count.
  if (a.hasWindow() && context.has(4)) a.offset = ops::sizes(builder, {context[4]->type.shape[2]}, {});
  if (a.hasWindow() && a.lengths)
    a.offset = ops::sub(builder, a.lengths, ops::sizes(builder, {a.queryCount()}, {}));
  const ir::Value y = joinHeads(context, ops::attention(builder, a)[0]);
  if (!context.wants(3)) return {y, a.keys, present};

  const ops::AttentionScores scores = ops::attentionScores(builder, a);
  const ir::Values stages{scores.scaled, scores.capped, scores.biased, scores.weights};
  const int64_t shown = context.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown >= std::ssize(stages))
    throw ModelError("has the unknown qk_matmul_output_mode {}", shown);
  return {y, a.keys, present, ops::cast(builder, stages[shown], y->type.dtype)};
}

}  // namespace

Converters attentionConverters() { return {{"Attention", attention}}; }

}  // namespace kiln::frontend::onnx
