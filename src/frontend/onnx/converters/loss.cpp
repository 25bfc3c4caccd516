#include "ops/layers/loss.h"

#include "frontend/onnx/operators.h"
#include "ops/elementwise/elementwise.h"
#include "ops/layers/normalize.h"

namespace kiln::frontend::onnx {
namespace {

ir::Value lossOf(Context& context, const ir::Value& logs) {
  ir::Attributes attributes{{"reduction", std::string(context.choice("reduction", {"mean", "sum", "none"}))}};
  if (context.hasAttribute("ignore_index")) attributes["ignore_index"] = context.integer("ignore_index");
  return context.builder.add(ops::kNegativeLogLikelihood, {logs, context[1], context.optional(2)},
                             attributes);
}

ir::Value negativeLogLikelihoodLoss(Context& context) { return lossOf(context, context[0]); }

ir::Values softmaxCrossEntropyLoss(Context& context) {
  ir::Builder& builder = context.builder;
  const DType dtype = context.ofRankAtLeast(0, 2)->type.dtype;
  const ir::Value logs =
      ops::logSoftmax(builder, ops::cast(builder, context[0], ops::workingType(dtype)), {1});
  return {ops::cast(builder, lossOf(context, logs), dtype), ops::cast(builder, logs, dtype)};
}

}  // namespace

Converters lossConverters() {
  return {
      {"NegativeLogLikelihoodLoss", negativeLogLikelihoodLoss},
      {"SoftmaxCrossEntropyLoss", softmaxCrossEntropyLoss},
  };
}

}  // namespace kiln::frontend::onnx
