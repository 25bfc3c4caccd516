#include "frontend/onnx/converters/microsoft/forms.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/layers/normalize.h"
#include "ops/movement/movement.h"
#include "ops/quantization/quantize.h"
#include "ops/reductions/reduce.h"

namespace kiln::frontend::onnx::microsoft {
namespace {

double tinyEpsilon(const Context& context) { return context.real("epsilon", 1e-12F); }

ir::Values skipLayerNorm(Context& context, bool isSimplified) {
  ir::Builder& builder = context.builder;
  if (context.wants(1) || context.wants(2)) throw UnsupportedForm("an output of statistics");
  const DType dtype = context[0]->type.dtype;
  // The bias goes first, where it joins the product that made the input.
  const ir::Value biased = plusInput(context, inWorkingType(context, context[0]), isSimplified ? 3 : 4);
  const ir::Value sum = ops::add(builder, biased, inWorkingType(context, context[1]));
  const ir::Value y = isSimplified ? ops::rmsNorm(builder, sum, context[2], {-1}, tinyEpsilon(context))
                                   : ops::layerNorm(builder, sum, context[2], context.optional(3), {-1},
                                                    tinyEpsilon(context));
  return {ops::cast(builder, y, dtype), nullptr, nullptr, ops::cast(builder, sum, dtype)};
}

/// How many tokens of each row the mask leaves, or zeros without one.
ir::Value maskLengths(Context& context) {
  ir::Builder& builder = context.builder;
  if (!context.has(7))
    return ops::broadcastTo(builder, ops::scalar(DType::I32, 0), {context[0]->type.shape[0]});
  const ir::Value isSeen = ops::equal(builder, context.ofRank(7, 2), ops::scalar(context[7]->type.dtype, 1));
  return ops::reduce(builder, ops::kReduceSum, ops::cast(builder, isSeen, DType::I32), {1}, false);
}

/// Inputs 2 to 6 are the tables of words, positions and segments, the scale and the bias. If they are
/// quantised, their scales and then their zero points follow the mask in that order.
ir::Values embedLayerNorm(Context& context, bool isQuantized) {
  ir::Builder& builder = context.builder;
  const auto decoded = [&](size_t slot, const ir::Value& x) {
    if (!isQuantized) return inWorkingType(context, x);
    return builder.add(ops::kDequantize, {x, context.scalar(slot + 6), context.scalar(slot + 11)});
  };
  const auto rows = [&](size_t table, size_t indices) {
    return decoded(table, ops::gather(builder, context.ofRank(table, 2), context.ofRank(indices, 2), 0));
  };
  ir::Value sum = rows(2, 0);
  const sym::Expr& tokens = context[0]->type.shape[1];
  sum = ops::add(builder, sum,
                 !isQuantized && context.has(8)
                     ? rows(3, 8)
                     : decoded(3, ops::sliceAxis(builder, context.ofRank(3, 2), 0, 0, tokens)));
  if (context.has(1)) sum = ops::add(builder, sum, rows(4, 1));
  const ir::Value scale = decoded(5, context[5]);
  const ir::Value y = ops::layerNorm(builder, sum, scale, decoded(6, context[6]), {-1}, tinyEpsilon(context));
  const DType dtype = context[isQuantized ? 8 : 2]->type.dtype;
  return {ops::cast(builder, y, dtype), maskLengths(context), ops::cast(builder, sum, dtype)};
}

}  // namespace

Converters normalizationConverters() {
  return {
      {"EmbedLayerNormalization",
       taking(9, {"epsilon", "mask_index_type"}, [](Context& c) { return embedLayerNorm(c, false); })},
      {"QEmbedLayerNormalization",
       taking(18, {"epsilon", "mask_index_type"}, [](Context& c) { return embedLayerNorm(c, true); })},
      {"SkipLayerNormalization", taking(5, {"epsilon"}, [](Context& c) { return skipLayerNorm(c, false); })},
      {"SkipSimplifiedLayerNormalization",
       taking(4, {"epsilon"}, [](Context& c) { return skipLayerNorm(c, true); })},
  };
}

}  // namespace kiln::frontend::onnx::microsoft
