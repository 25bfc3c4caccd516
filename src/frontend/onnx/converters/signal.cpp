#include "ops/algebra/signal.h"

#include "frontend/onnx/axis_split.h"
#include "frontend/onnx/operators.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "ops/reductions/scan.h"

namespace kiln::frontend::onnx {
namespace {

constexpr sym::Range kPositive{1, sym::kMaxSize};

Converter cumulative(const ir::Op& op) {
  return [&op](Context& context) {
    ir::Builder& builder = context.builder;
    const auto along = [&](const ir::Value& x, int64_t axis) {
      return ops::scan(builder, op, x, axis, context.flag("exclusive"), context.flag("reverse"));
    };
    const ir::Shape& shape = context.ofRankAtLeast(0, 1)->type.shape;
    const AxisList axis(context, ops::reshape(builder, context[1], {1}), std::ssize(shape));
    if (const auto known = axis.constants()) return along(context[0], known->front());
    return ops::reshape(
        builder, along(ops::reshape(builder, context[0], splitAround(context, shape, axis)), 1), shape);
  };
}

ir::Value logCumSumExp(Context& context) {
  return ops::scan(context.builder, ops::kLogCumSumExp, context[0], context.integer("axis", 0));
}

ir::Value dft(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Type& type = context.ofRankAtLeast(0, 2)->type;
  const ir::Value chosen = context.has(2)
                               ? ops::reshape(builder, context[2], {1})
                               : integerVector({context.integer("axis", context.opset < 20 ? 1 : -2)});
  const AxisList axis(context, chosen, type.rank());
  context.require(-axis.lists(type.rank() - 1),
                  "cannot transform along the axis of real and imaginary parts");
  ir::Shape split = splitAround(context, {type.shape.begin(), type.shape.end() - 1}, axis);

  ops::Fourier options{split[1], context.flag("inverse"), context.flag("onesided")};
  if (options.inverse && options.oneSided) options.length = (split[1] - 1) * 2;
  if (context.has(1)) options.length = context.size(context[1], kPositive);
  split.push_back(type.shape.back());
  const ir::Integers swap{0, 2, 1, 3};
  const ir::Value signals = ops::transpose(builder, ops::reshape(builder, context[0], split), swap);
  const ir::Value y = ops::transpose(builder, ops::fourier(builder, signals, options), swap);

  ir::Shape shape = axis.spread({y->type.shape[1]}, type.shape);
  shape.back() = y->type.shape.back();
  return ops::cast(builder, ops::reshape(builder, y, shape), type.dtype);
}

ir::Value stft(Context& context) {
  ir::Builder& builder = context.builder;
  // PyTorch's exporter leaves out the axis of parts, and ONNX Runtime accepts that.
  const ir::Value signal =
      context[0]->type.rank() == 2 ? ops::unsqueeze(builder, context[0], {2}) : context.ofRank(0, 3);
  sym::Expr length = context.has(2) ? context.ofRank(2, 1)->type.shape[0] : signal->type.shape[1];
  if (context.has(3)) {
    const sym::Expr given = context.size(context[3], kPositive);
    if (!context.has(2)) length = given;
    context.requireEqual(length, given, "has a window of {} for frames of {}");
  }
  ir::Value frames = ops::frames(builder, ops::cast(builder, signal, DType::F64), 1, length,
                                 context.size(context[1], kPositive));
  if (context.has(2))
    frames =
        ops::mul(builder, frames, ops::unsqueeze(builder, ops::cast(builder, context[2], DType::F64), {1}));
  const ir::Value spectra =
      ops::fourier(builder, frames, {.length = length, .oneSided = context.flag("onesided", true)});
  return ops::cast(builder, spectra, signal->type.dtype);
}

ir::Value asOutput(Context& context, const ir::Value& x) {
  return ops::cast(context.builder, x, context.dtype("output_datatype", DType::F32));
}

ir::Value window(Context& context, double a, double b, double c) {
  const sym::Expr size = context.size(context[0]);
  const sym::Expr period = context.flag("periodic", true) ? size : sym::max(size - 1, 0);
  return asOutput(context, ops::cosineWindow(context.builder, size, period, a, b, c));
}

ir::Value hannWindow(Context& context) { return window(context, 0.5, 0.5, 0); }
ir::Value blackmanWindow(Context& context) { return window(context, 0.42, 0.5, 0.08); }

ir::Value hammingWindow(Context& context) {
  if (context.opset < 29) return window(context, 25.0 / 46, 21.0 / 46, 0);
  return window(context, context.real("alpha", 0.54), context.real("beta", 0.46), 0);
}

ir::Value melWeightMatrix(Context& context) {
  const sym::Expr bands = context.size(context[0]);
  const sym::Expr length = context.size(context[1]);
  const ir::Values hertz{context.scalar(2), context.scalar(3), context.scalar(4)};
  return asOutput(context, ops::melFilters(context.builder, bands, length, hertz[0], hertz[1], hertz[2]));
}

}  // namespace

Converters signalConverters() {
  return {
      {"BlackmanWindow", blackmanWindow},
      {"CumProd", cumulative(ops::kCumProd)},
      {"CumSum", cumulative(ops::kCumSum)},
      {"DFT", dft},
      {"HammingWindow", hammingWindow},
      {"HannWindow", hannWindow},
      {"LogCumSumExp", logCumSumExp},
      {"MelWeightMatrix", melWeightMatrix},
      {"STFT", stft},
  };
}

}  // namespace kiln::frontend::onnx
