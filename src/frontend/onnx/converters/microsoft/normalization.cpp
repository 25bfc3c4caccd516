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
  const DType dtype = context[0]->type.dtype;
  // The bias goes first, where it joins the product that made the input.
  const ir::Value biased = plusInput(context, inWorkingType(context, context[0]), isSimplified ? 3 : 4);
  ir::Value sum = ops::add(builder, biased, inWorkingType(context, context[1]));
  if (sum->type.shape != context[0]->type.shape) sum = ops::broadcastTo(builder, sum, context[0]->type.shape);
  const Attribute epsilon{.reals = {tinyEpsilon(context)}};
  const AttributeMap attributes{{"epsilon", &epsilon}};
  const ir::Value scale = inWorkingType(context, context[2]);
  ir::Values outputs =
      isSimplified ? context.convertAs("SimplifiedLayerNormalization", {sum, scale}, attributes)
                   : context.convertAs("LayerNormalization", {sum, scale, context.optional(3)}, attributes);
  // The simplified form takes the mean to be 0.
  if (isSimplified)
    outputs.insert(outputs.begin() + 1,
                   ops::broadcastTo(builder, ops::scalar(DType::F32, 0), outputs[1]->type.shape));
  outputs.resize(3);
  return {ops::cast(builder, outputs[0], dtype), outputs[1], outputs[2], ops::cast(builder, sum, dtype)};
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
  const auto firstRows = [&](size_t table, const sym::Expr& count) {
    return decoded(table, ops::sliceAxis(builder, context.ofRank(table, 2), 0, 0, count));
  };
  ir::Value sum = rows(2, 0);
  sum = ops::add(builder, sum,
                 !isQuantized && context.has(8) ? rows(3, 8) : firstRows(3, context[0]->type.shape[1]));
  if (context.has(1) || context.has(4))
    sum = ops::add(builder, sum, context.has(1) ? rows(4, 1) : firstRows(4, 1));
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
