#include "frontend/onnx/converters/microsoft/forms.h"
#include "frontend/onnx/converters/microsoft/heads.h"
#include "frontend/onnx/loops.h"
#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"

namespace kiln::frontend::onnx::microsoft {
namespace {

/// The keys that a mask leaves, as bools of rank 4. Null for a mask that says nothing.
ir::Value seenKeys(Context& context, const ir::Value& mask, const ops::Attention& a) {
  ir::Builder& builder = context.builder;
  const ir::Shape& shape = mask->type.shape;
  if (shape.size() == 2 && shape[1] == 1) return nullptr;
  if (shape.size() == 2 || shape.size() == 3) {
    const ir::Value isSeen = ops::greater(builder, mask, ops::scalar(mask->type.dtype, 0));
    return ops::unsqueeze(builder, isSeen, shape.size() == 2 ? ir::Integers{1, 2} : ir::Integers{1});
  }
  if (shape.size() != 1) throw UnsupportedForm(fmt::format("a mask of rank {}", shape.size()));

  // A vector holds where each row's keys end, and then perhaps where they start.
  const sym::Expr& batch = a.queries->type.shape[0];
  const sym::Expr startCount = shape[0] - batch;
  for (const sym::Expr& slack : {startCount, batch - startCount, -sym::mod(shape[0], batch)})
    context.require(slack, "has a mask of {} numbers for a batch of {}", {shape[0], batch});
  const auto bounds = [&](const sym::Expr& first) {
    return ops::cast(builder,
                     ops::unsqueeze(builder, ops::sliceAxis(builder, mask, 0, first, batch), {1, 2, 3}),
                     DType::I64);
  };
  const ir::Value key = ops::iota(builder, a.keyCount());
  ir::Value isSeen = ops::less(builder, key, bounds(0));
  if (startCount == 0) return isSeen;
  const ir::Value starts =
      ops::mul(builder, bounds(startCount), ops::sizes(builder, {sym::min(startCount, 1)}, {}));
  return builder.add(ops::kAnd, {isSeen, ops::greaterEqual(builder, key, starts)});
}

/// Takes the node's scale, causality and `mask`, which may be null. The first `past` keys precede the
/// queries.
void takeOptions(Context& context, ops::Attention& a, const ir::Value& mask, const sym::Expr& past) {
  ir::Builder& builder = context.builder;
  a.scale = scoreScale(context);
  const ir::Value isSeen = mask ? seenKeys(context, mask, a) : nullptr;
  const double penalty = context.real("mask_filter_value", -10000);
  if (!context.flag("unidirectional")) {
    a.mask = isSeen;
    if (isSeen) a.hidden = penalty;
    return;
  }
  a.after = 0;
  // A single query sees all keys, however many are new.
  const sym::Expr offset = past + sym::max(2 - a.queryCount(), 0) * (a.keyCount() - past - a.queryCount());
  if (offset != 0) a.offset = ops::sizes(builder, {offset}, {});
  if (!isSeen) return;
  // The future is hidden altogether, so the mask's finite penalty has to be a bias.
  const ir::Value bias =
      ops::select(builder, isSeen, ops::scalar(DType::F32, 0), ops::scalar(DType::F32, penalty));
  a.bias = a.bias ? ops::add(builder, bias, ops::cast(builder, a.bias, DType::F32)) : bias;
}

/// The widths of the queries, the keys and the values that lie side by side in `total` features.
sym::Exprs projectionWidths(const Context& context, const sym::Expr& total) {
  const ir::Integers given = context.integers("qkv_hidden_sizes");
  if (!given.empty() && given.size() != 3)
    throw ModelError("needs three qkv_hidden_sizes, not {}", given.size());
  sym::Exprs widths =
      given.empty() ? sym::Exprs(3, sym::floorDiv(total, 3)) : sym::Exprs(given.begin(), given.end());
  context.requireEqual(widths[0] + widths[1] + widths[2], total, "needs weights of {} columns, not {}");
  return widths;
}

/// The inputs of an operator that projects for itself. Any may be null.
struct SelfAttentionInputs {
  ir::Value mask;
  /// The keys and then the values: [2, batch, heads, tokens, head size].
  ir::Value past;
  ir::Value bias;
};

/// `project` gives some columns of the product of the first two inputs.
ir::Values selfAttention(
    Context& context, const SelfAttentionInputs& inputs, DType dtype,
    const std::function<ir::Value(const sym::Expr& first, const sym::Expr& count)>& project) {
  ir::Builder& builder = context.builder;
  refuseFlags(context, {"do_rotary", "past_present_share_buffer"});
  context.ofRank(0, 3);
  const int64_t heads = positive(context, "num_heads");
  ir::Values parts;
  sym::Expr first;
  for (const sym::Expr& width : projectionWidths(context, context.ofRank(1, 2)->type.shape[1])) {
    ir::Value part = project(first, width);
    if (context.has(2))
      part = ops::add(builder, part,
                      ops::sliceAxis(builder, inWorkingType(context, context.ofRank(2, 1)), 0, first, width));
    parts.push_back(toHeads(context, part, heads));
    first += width;
  }
  if (inputs.past) {
    for (const int64_t i : {0, 1})
      parts[1 + i] = ops::concat(
          builder, {inWorkingType(context, sliceAt(builder, inputs.past, 0, i)), parts[1 + i]}, 2);
  }
  ops::Attention a{.queries = parts[0], .keys = parts[1], .values = parts[2], .bias = inputs.bias};
  takeOptions(context, a, inputs.mask, inputs.past ? inputs.past->type.shape[3] : 0);
  const ir::Value y = ops::cast(builder, fromHeads(builder, ops::attention(builder, a)[0]), dtype);
  if (!context.wants(1)) return {y};
  const ir::Values present{ops::unsqueeze(builder, a.keys, {0}), ops::unsqueeze(builder, a.values, {0})};
  return {y, ops::cast(builder, ops::concat(builder, present, 0), dtype)};
}

ir::Value optionalOfRank(const Context& context, size_t slot, int64_t rank) {
  return context.has(slot) ? context.ofRank(slot, rank) : nullptr;
}

ir::Values floatAttention(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value x = inWorkingType(context, context[0]);
  return selfAttention(
      context, {context.optional(3), optionalOfRank(context, 4, 5), optionalOfRank(context, 5, 4)},
      context[0]->type.dtype, [&](const sym::Expr& first, const sym::Expr& count) {
        return ops::matmul(builder, x,
                           inWorkingType(context, ops::sliceAxis(builder, context[1], 1, first, count)));
      });
}

ir::Values quantizedAttention(Context& context) {
  return selfAttention(
      context, {context.optional(5), optionalOfRank(context, 8, 5), nullptr}, context[3]->type.dtype,
      [&](const sym::Expr& first, const sym::Expr& count) {
        const auto columns = [&](const ir::Value& x) {
          return !x || x->type.elementCount() == 1 ? x : ops::sliceAxis(context.builder, x, -1, first, count);
        };
        return productOfBytes(context, {context[0], context[3], context.optional(6)},
                              {columns(context[1]), columns(context[4]), columns(context.optional(7))});
      });
}

ir::Values multiHeadAttention(Context& context) {
  ir::Builder& builder = context.builder;
  if (context[0]->type.rank() == 5 || (context.has(1) && context[1]->type.rank() == 5))
    throw UnsupportedForm("its keys and values packed in one input");
  if (context.has(6) != context.has(7)) throw ModelError("needs past keys and past values together");
  const bool isCausal = context.flag("unidirectional");
  if (context.wants(3) && isCausal) throw UnsupportedForm("an output of unidirectional scores");
  const int64_t heads = positive(context, "num_heads");
  const sym::Expr width = context.ofRank(0, 3)->type.shape[2];
  ir::Values parts;
  for (int64_t slot = 0; slot < 3; ++slot) {
    ir::Value part = context[slot];
    // Keys and values that are in heads already have had their bias.
    if (part->type.rank() != 4) {
      const sym::Expr& features = context.ofRank(slot, 3)->type.shape[2];
      if (context.has(3))
        part =
            ops::add(builder, part, ops::sliceAxis(builder, context.ofRank(3, 1), 0, width * slot, features));
      part = toHeads(context, part, heads);
    }
    parts.push_back(slot > 0 && context.has(6) ? ops::concat(builder, {context.ofRank(5 + slot, 4), part}, 2)
                                               : part);
  }
  ops::Attention a{
      .queries = parts[0], .keys = parts[1], .values = parts[2], .bias = optionalOfRank(context, 5, 4)};
  takeOptions(context, a, context.optional(4), context.has(6) ? context[6]->type.shape[2] : 0);
  const ir::Value y = fromHeads(builder, ops::attention(builder, a)[0]);
  if (!context.wants(3)) return {y, a.keys, a.values};
  return {y, a.keys, a.values, ops::cast(builder, ops::attentionScores(builder, a).biased, y->type.dtype)};
}

}  // namespace

Converters attentionConverters() {
  return {
      {"Attention", taking(6,
                           {"do_rotary", "mask_filter_value", "num_heads", "past_present_share_buffer",
                            "qkv_hidden_sizes", "rotary_embedding_dim", "scale", "unidirectional"},
                           floatAttention)},
      {"MultiHeadAttention",
       taking(8, {"mask_filter_value", "num_heads", "scale", "unidirectional"}, multiHeadAttention)},
      {"QAttention", taking(9,
                            {"do_rotary", "mask_filter_value", "num_heads", "past_present_share_buffer",
                             "scale", "unidirectional"},
                            quantizedAttention)},
  };
}

}  // namespace kiln::frontend::onnx::microsoft
