#include <cmath>

#include "frontend/onnx/operators.h"
#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/layers/normalize.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/movement/pad.h"
#include "ops/reductions/reduce.h"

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

class Attention {
 public:
  explicit Attention(Context& context)
      : context_(context),
        builder_(context.builder),
        working_(ops::workingType(context[0]->type.dtype)),
        queries_(splitHeads(context, 0, "q_num_heads")),
        keys_(withPast(1, 4)),
        values_(withPast(2, 5)),
        queryCount_(queries_->type.shape[2]),
        keyCount_(keys_->type.shape[2]) {
    if (context.has(4) != context.has(5)) throw ModelError("needs past keys and past values together");
    if (context.has(4) && context.has(6)) throw ModelError("cannot have both a past and lengths of keys");
  }

  ir::Values run() {
    const ir::Value scaled =
        ops::mul(builder_, timesEachHead(queries_, ops::transpose(builder_, keys_, {0, 1, 3, 2})), scale());
    const ir::Value capped = softCap(scaled);
    const ir::Value bias = combinedBias();
    const ir::Value biased = bias ? ops::add(builder_, capped, bias) : capped;
    context_.requireEqual(biased->type.elementCount(), capped->type.elementCount(),
                          "has a mask for {} scores instead of {}");
    const ir::Value weights = normalize(biased, bias);
    const ir::Values stages{scaled, capped, biased, weights};
    const int64_t shown = context_.integer("qk_matmul_output_mode", 0);
    if (shown < 0 || shown >= std::ssize(stages))
      throw ModelError("has the unknown qk_matmul_output_mode {}", shown);
    const ir::Value y = joinHeads(context_, timesEachHead(weights, values_));
    return {y, keys_, values_, ops::cast(builder_, stages[shown], y->type.dtype)};
  }

 private:
  ir::Value number(double value) const { return ops::scalar(working_, value); }
  ir::Value size(const sym::Expr& value) const { return ops::sizes(builder_, {value}, {}); }

  ir::Value withPast(size_t slot, size_t pastSlot) const {
    const ir::Value x = splitHeads(context_, slot, "kv_num_heads");
    return context_.has(pastSlot) ? ops::concat(builder_, {context_[pastSlot], x}, 2) : x;
  }

  /// Neighbouring heads of `x` share a head of `shared`, so they are stacked into one taller matrix.
  ir::Value timesEachHead(const ir::Value& x, const ir::Value& shared) const {
    const ir::Shape& shape = x->type.shape;
    const sym::Expr& heads = shared->type.shape[1];
    const sym::Expr group = heads == shape[1] ? 1 : sym::floorDiv(shape[1], heads);
    context_.require(group * heads - shape[1], "cannot share {} heads among {} query heads",
                     {heads, shape[1]});
    const ir::Value stacked = ops::reshape(builder_, ops::cast(builder_, x, working_),
                                           {shape[0], heads, group * shape[2], shape[3]});
    const ir::Value product = ops::matmul(builder_, stacked, ops::cast(builder_, shared, working_));
    return ops::reshape(builder_, product, {shape[0], shape[1], shape[2], shared->type.shape[3]});
  }

  ir::Value scale() const {
    if (context_.hasAttribute("scale")) return number(context_.real("scale"));
    const ir::Value headSize = ops::cast(builder_, size(queries_->type.shape[3]), working_);
    return ops::div(builder_, number(1), builder_.add(ops::kSqrt, {headSize}));
  }

  ir::Value softCap(const ir::Value& scores) const {
    const double cap = context_.real("softcap", 0);
    if (cap <= 0) return scores;
    return ops::mul(builder_, builder_.add(ops::kTanh, {ops::div(builder_, scores, number(cap))}),
                    number(cap));
  }

  /// The mask input as numbers to add. Keys beyond its end are hidden.
  ir::Value givenBias() const {
    const ir::Value& mask = context_.ofRankAtLeast(3, 1);
    ir::Value bias = mask->type.dtype == DType::Bool
                         ? ops::select(builder_, mask, number(0), number(-INFINITY))
                         : ops::cast(builder_, mask, working_);
    const sym::Expr& covered = mask->type.shape.back();
    if (covered == keyCount_ || (covered == 1 && context_.opset < 24)) return bias;
    context_.require(keyCount_ - covered, "has a mask for {} keys of {}", {covered, keyCount_});
    const sym::Exprs before(mask->type.rank());
    sym::Exprs after = before;
    after.back() = keyCount_ - covered;
    return ops::pad(builder_, bias, before, after, number(-INFINITY));
  }

  /// Conditions on positions that a key must meet to be seen.
  ir::Values visibility() const {
    const ir::Value key = ops::iota(builder_, keyCount_);
    ir::Values conditions;
    ir::Value firstQuery = size(context_.has(4) ? context_[4]->type.shape[2] : 0);
    if (context_.has(6)) {
      const ir::Value lengths = ops::reshape(builder_, context_[6], {queries_->type.shape[0], 1, 1, 1});
      conditions.push_back(ops::less(builder_, key, lengths));
      firstQuery = ops::sub(builder_, lengths, size(queryCount_));
    }
    const ir::Value query =
        ops::add(builder_, ops::unsqueeze(builder_, ops::iota(builder_, queryCount_), {1}), firstQuery);
    const auto limit = [&](const ir::Value& later, const ir::Value& earlier, int64_t distance) {
      if (distance < -1) throw ModelError("needs window sizes of -1 or more, not {}", distance);
      if (distance == -1) return;
      conditions.push_back(ops::lessEqual(builder_, ops::sub(builder_, later, earlier),
                                          ops::integerScalar(DType::I64, distance)));
    };
    limit(query, key, context_.integer("left_window_size", -1));
    limit(key, query, context_.flag("is_causal") ? 0 : context_.integer("right_window_size", -1));
    return conditions;
  }

  /// Null if every query sees every key.
  ir::Value combinedBias() const {
    ir::Value bias = context_.has(3) ? givenBias() : nullptr;
    for (const ir::Value& visible : visibility())
      bias = ops::select(builder_, visible, bias ? bias : number(0), number(-INFINITY));
    return bias;
  }

  /// A query that sees no key gets weights of zero.
  ir::Value normalize(const ir::Value& scores, const ir::Value& bias) const {
    const ir::Value precise = ops::cast(builder_, scores, context_.dtype("softmax_precision", working_));
    ir::Value weights = ops::cast(builder_, ops::softmax(builder_, precise, {3}), working_);
    if (!bias) return weights;
    const ir::Value best = ops::reduce(builder_, ops::kReduceMax, bias, {-1}, true);
    return ops::select(builder_, ops::equal(builder_, best, number(-INFINITY)), number(0), weights);
  }

  Context& context_;
  ir::Builder& builder_;
  DType working_;
  ir::Value queries_;
  ir::Value keys_;
  ir::Value values_;
  sym::Expr queryCount_;
  sym::Expr keyCount_;
};

ir::Values attention(Context& context) { return Attention(context).run(); }

}  // namespace

Converters attentionConverters() { return {{"Attention", attention}}; }

}  // namespace kiln::frontend::onnx
