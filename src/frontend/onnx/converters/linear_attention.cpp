#include "frontend/onnx/loops.h"
#include "frontend/onnx/operators.h"
#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"

namespace kiln::frontend::onnx {
namespace {

using ir::Builder;
using ir::Value;
using sym::Expr;

enum LinearAttentionSlot : size_t { kQuery, kKey, kValue, kPastState, kDecay, kBeta };

/// Each is f32[batch, time, heads, rows, columns], with one head for each head of the state.
struct Tokens {
  /// One row for each query head that reads the state head.
  Value queries;
  Value keys;
  Value values;
  /// Null where the rule has none.
  Value decays;
  Value rates;
};

/// Unpacks [batch, time, heads * width] into `rows` rows for each of `stateHeads` heads.
Value byHead(const Context& context, size_t slot, int64_t heads, int64_t stateHeads) {
  Builder& builder = context.builder;
  const Value x = ops::cast(builder, context.ofRank(slot, 3), DType::F32);
  const ir::Shape& shape = x->type.shape;
  const Expr width = sym::floorDiv(shape[2], heads);
  const int64_t copies = std::max<int64_t>(stateHeads / heads, 1);
  const Value split = ops::reshape(builder, x, {shape[0], shape[1], heads, 1, width});
  const Value repeated = ops::broadcastTo(builder, split, {shape[0], shape[1], heads, copies, width});
  return ops::reshape(builder, repeated,
                      {shape[0], shape[1], stateHeads, heads * copies / stateHeads, width});
}

Value asColumns(Builder& builder, const Value& rows) { return moveAxis(builder, rows, -1, -2); }

Tokens readTokens(const Context& context) {
  const auto count = [&](std::string_view name) {
    return context.size(integerVector({context.integer(name)}), {1, INT32_MAX}).offset();
  };
  const int64_t keyHeads = count("kv_num_heads");
  const int64_t heads = context.integer("v_num_heads", 0) != 0 ? count("v_num_heads") : keyHeads;
  const std::string_view rule = context.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  Tokens tokens{byHead(context, kQuery, count("q_num_heads"), heads), byHead(context, kKey, keyHeads, heads),
                byHead(context, kValue, heads, heads)};
  if (rule.starts_with("gated")) {
    tokens.decays =
        context.builder.add(ops::kExp, {asColumns(context.builder, byHead(context, kDecay, heads, heads))});
  }
  if (rule.ends_with("delta")) {
    tokens.rates = ops::unsqueeze(context.builder,
                                  ops::cast(context.builder, context.ofRank(kBeta, 3), DType::F32), {3, 4});
  }
  return tokens;
}

/// The state is [batch, heads, key width, value width].
Trip step(Builder& builder, const Tokens& tokens, const Expr& time, Value state) {
  const auto now = [&](const Value& x) { return sliceAt(builder, x, 1, time); };
  if (tokens.decays) state = ops::mul(builder, state, now(tokens.decays));
  const Value key = now(tokens.keys);
  Value update = now(tokens.values);
  if (tokens.rates) {
    const Value error = ops::sub(builder, update, ops::matmul(builder, key, state));
    update = ops::mul(builder, error, now(tokens.rates));
  }
  state = ops::add(builder, state, ops::mul(builder, asColumns(builder, key), update));
  return {{state}, {ops::matmul(builder, now(tokens.queries), state)}};
}

Value scaleOf(const Context& context, const Expr& keyWidth) {
  Builder& builder = context.builder;
  if (context.real("scale", 0) != 0) return ops::scalar(DType::F32, context.real("scale"));
  const Value width = ops::cast(builder, ops::sizes(builder, {keyWidth}, {}), DType::F32);
  return ops::div(builder, ops::scalar(DType::F32, 1), builder.add(ops::kSqrt, {width}));
}

ir::Values linearAttention(Context& context) {
  Builder& builder = context.builder;
  const Tokens tokens = readTokens(context);
  const ir::Shape& keys = tokens.keys->type.shape;
  const Value past =
      context.has(kPastState) ? context[kPastState] : ops::scalar(context[kQuery]->type.dtype, 0);
  const Value initial = ops::broadcastTo(builder, ops::cast(builder, past, DType::F32),
                                         {keys[0], keys[2], keys[4], tokens.values->type.shape[4]});
  const Trip result =
      addLoop(context, keys[1], {initial}, [&](Context& inner, const Expr& time, const Data& carried) {
        Trip next = step(inner.builder, tokens, time, tensorOf(carried[0]));
        if (context.wants(2)) next.stacked.push_back(tensorOf(next.carried[0]));
        return next;
      });

  const Value scaled =
      ops::mul(builder, moveAxis(builder, result.stacked[0], 0, 1), scaleOf(context, keys[4]));
  const Expr width = sym::product(std::span(scaled->type.shape).subspan(2));
  return {ops::cast(builder, ops::reshape(builder, scaled, {keys[0], keys[1], width}),
                    context[kQuery]->type.dtype),
          ops::cast(builder, tensorOf(result.carried[0]), past->type.dtype),
          context.wants(2) ? ops::cast(builder, moveAxis(builder, result.stacked[1], 0, 1), past->type.dtype)
                           : nullptr};
}

}  // namespace

Converters linearAttentionConverters() { return {{"LinearAttention", linearAttention}}; }

}  // namespace kiln::frontend::onnx
