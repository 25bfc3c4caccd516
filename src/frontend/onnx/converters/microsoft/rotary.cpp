#include "frontend/onnx/converters/microsoft/forms.h"
#include "frontend/onnx/converters/microsoft/heads.h"

namespace kiln::frontend::onnx::microsoft {
namespace {

ir::Value rotaryEmbedding(Context& context) {
  refuseFlags(context, {"is_packed_batching"});
  if (context.real("scale", 1) != 1) throw UnsupportedForm("a scale");
  const sym::Expr turned = context.ofRank(2, 2)->type.shape[1] * 2;
  const int64_t declared = context.integer("rotary_embedding_dim", 0);
  ir::Value x = context[0];
  const bool hasHeads = x->type.rank() == 4;
  if (!hasHeads) {
    const sym::Expr& features = context.ofRank(0, 3)->type.shape[2];
    x = toHeads(context, x, declared == 0 ? sym::floorDiv(features, turned) : positive(context, "num_heads"));
  }
  context.requireEqual(turned, declared == 0 ? x->type.shape[3] : declared,
                       "has angles for {} features of {}");
  // One number is the position of the first token.
  const ir::Value positions = context[1]->type.rank() < 2
                                  ? positionsFrom(context.builder, context.scalar(1), x->type.shape[2])
                                  : context.ofRank(1, 2);
  const ir::Value y = rotated(context, x, positions, 2, context.flag("interleaved"));
  return hasHeads ? y : fromHeads(context.builder, y);
}

}  // namespace

Converters rotaryConverters() {
  return {{"RotaryEmbedding",
           taking(4, {"interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim", "scale"},
                  rotaryEmbedding)}};
}

}  // namespace kiln::frontend::onnx::microsoft
