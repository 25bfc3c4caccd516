#include "ops/gradients/windows.h"

#include <algorithm>

#include "ops/algebra/matmul.h"
#include "ops/common/formulas.h"
#include "ops/gradients/backward.h"
#include "ops/indexing/scatter.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"
#include "ops/windows/conv.h"
#include "ops/windows/neighbours.h"
#include "ops/windows/pool.h"

namespace kiln::ops {
namespace {

using namespace ir;
using sym::Expr;
using sym::Exprs;

constexpr int64_t kImageChannels = 3;

Window windowOf(const Backward& b) { return Window::of(b.node.attributes, b.node.inputs[0]->type); }
Exprs spatial(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

/// The window, with the padding after it set so that its last position ends exactly there. The shapes are
/// those of the data, the kernel and the result of a convolution.
Window exactly(Window window, const Shape& data, const Shape& kernel, const Shape& result) {
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    const Expr last = window.position(axis, result[axis + 2] - 1, kernel[axis + 2] - 1);
    window.padsAfter[axis] = last + 1 - data[axis + 2];
  }
  return window;
}

/// The gradient of the weights of a convolution of `data`: a convolution too, that sums over the batch and
/// takes the gradient `g` as its kernel.
Value weightGradient(const Backward& b, const Value& data, const Value& g) {
  Builder& builder = b.builder;
  const int64_t groups = b.attribute<int64_t>("groups");
  const Expr& batch = data->type.shape[0];
  const Expr& channels = b.shape()[1];
  const Exprs image = spatial(data->type.shape);
  Integers order = axisRange(0, data->type.rank() + 1);
  std::swap(order[0], order[2]);
  const Value grouped =
      transpose(builder, reshape(builder, data, joined({batch, groups, channels}, image)), order);
  const Value samples = reshape(builder, grouped, prepend(channels, batch * groups, image));

  Window window = exactly(windowOf(b), data->type.shape, b.shape(), g->type.shape);
  std::swap(window.strides, window.dilations);
  return swapped(builder, conv(builder, samples, swapped(builder, g, 0), nullptr, window, groups), 0);
}

Value biasGradient(const Backward& b) {
  Integers axes = axisRange(1, b.gradient->type.rank());
  axes.front() = 0;
  return reduce(b.builder, kReduceSum, b.gradient, axes, false);
}

/// The gradient of an image, whose few channels would leave a transposed convolution nothing to vectorise.
Value imageGradient(const Backward& b) {
  const Value& weights = b.node.inputs[1];
  const Shape& kernel = weights->type.shape;
  const Shape& result = b.gradient->type.shape;
  const Value filters = reshape(b.builder, weights, {kernel[0], sym::product(std::span(kernel).subspan(1))});
  const Value columns = reshape(b.builder, b.gradient, {result[0], result[1], sym::product(spatial(result))});
  const Value patches = matmul(b.builder, swapped(b.builder, filters, 0), columns);
  return foldPatches(b.builder, patches, spatial(b.shape()), spatial(kernel), windowOf(b));
}

/// Gives each element of `g` to every tap of its window.
Value spread(const Backward& b, const Value& g) {
  Builder& builder = b.builder;
  const Shape& shape = b.shape();
  const int64_t channels = std::max<int64_t>(shape[1].constant().value_or(1), 1);
  const Expr batch = shape[0] * sym::floorDiv(shape[1], channels);
  const auto& taps = b.attribute<Integers>("kernel");
  const Shape kernel = prepend(channels, 1, {taps.begin(), taps.end()});
  const Value planes = reshaped(builder, g, prepend(batch, channels, spatial(g->type.shape)));
  const Value sums = convTranspose(builder, planes, filled(builder, {g->type.dtype, kernel}, 1), nullptr,
                                   exactly(windowOf(b), shape, kernel, g->type.shape), channels);
  return reshaped(builder, sums, shape);
}

}  // namespace

Value ofConv(const Backward& b) {
  if (b.position == 2) return biasGradient(b);
  if (b.position == 1) return weightGradient(b, b.node.inputs[0], b.gradient);
  const int64_t groups = b.attribute<int64_t>("groups");
  if (groups == 1 && b.shape()[1].constant().value_or(INT64_MAX) <= kImageChannels) return imageGradient(b);
  const Value& weights = b.node.inputs[1];
  const Window window = exactly(windowOf(b), b.shape(), weights->type.shape, b.gradient->type.shape);
  return convTranspose(b.builder, b.gradient, weights, nullptr, window, groups);
}

Value ofConvTranspose(const Backward& b) {
  if (b.position == 2) return biasGradient(b);
  if (b.position == 1) return weightGradient(b, b.gradient, b.node.inputs[0]);
  return conv(b.builder, b.gradient, b.node.inputs[1], nullptr, windowOf(b), b.attribute<int64_t>("groups"));
}

/// Takes the patches out again, by a convolution with one kernel for each tap.
Value ofFoldPatches(const Backward& b) {
  Builder& builder = b.builder;
  const Shape& image = b.gradient->type.shape;
  const auto& kernel = b.attribute<Exprs>("kernel");
  const Expr count = sym::product(kernel);
  const Value taps = iota(builder, count);
  const Value matches = equal(builder, unsqueeze(builder, taps, {1}), taps);
  const Value picks =
      reshape(builder, cast(builder, matches, b.gradient->type.dtype), prepend(count, 1, kernel));
  const Value planes = reshape(builder, b.gradient, prepend(image[0] * image[1], 1, spatial(image)));
  return reshape(builder, conv(builder, planes, picks, nullptr, Window::of(b.node.attributes, planes->type)),
                 b.shape());
}

Value ofSumPool(const Backward& b) { return spread(b, b.gradient); }

Value ofAvgPool(const Backward& b) {
  const Term g = b.g();
  // The mean of ones over their sum is one over the window's divisor, however that treats the padding.
  const Value ones = filled(b.builder, {g.dtype(), prepend(1, 1, spatial(b.shape()))}, 1);
  Attributes attributes = b.node.attributes;
  const Term mean(b.builder, b.builder.add(kAvgPool, {ones}, attributes));
  attributes.erase("count_padding");
  const Term sum(b.builder, b.builder.add(kSumPool, {ones}, attributes));
  return spread(b, g * onlyWhere(sum > 0, mean / sum));
}

/// The first of a window's equal maxima takes all of its gradient.
Value ofMaxPool(const Backward& b) {
  Builder& builder = b.builder;
  const Expr planes = b.shape()[0] * b.shape()[1];
  const Expr area = sym::product(spatial(b.shape()));
  const Shape rows{planes, sym::product(spatial(b.gradient->type.shape))};
  const Term winners(builder,
                     builder.add(kMaxPoolIndices, {b.input(), b.node.outputs[0]}, b.node.attributes));
  const Term inPadding = equals(winners, Term(builder, integerScalar(DType::I64, INT64_MAX)));
  const Value updates = reshape(builder, exceptWhere(inPadding, b.g()), rows);
  const Value places = reshape(builder, winners.apply(kRem, sizes(builder, {area}, {})), rows);
  const Value zeros = filled(builder, {updates->type.dtype, {planes, area}}, 0);
  return reshape(builder, scatterElements(builder, zeros, places, updates, 1, "add"), b.shape());
}

Value ofLocalResponseNorm(const Backward& b) {
  const int64_t size = b.attribute<int64_t>("size");
  const double alpha = b.attribute<double>("alpha") / static_cast<double>(size);
  const double beta = b.attribute<double>("beta");
  const Shape image{b.shape()[0], 1, b.shape()[1], sym::product(spatial(b.shape()))};
  const auto sumAround = [&](const Term& terms, int64_t before) {
    const Pooling around{{size, 1}, {.padsBefore = {before, 0}, .padsAfter = {size - 1 - before, 0}}};
    const Value sums = sumPool(b.builder, reshape(b.builder, terms, image), around);
    return Term(b.builder, reshape(b.builder, sums, b.shape()));
  };
  const Term base = sumAround(square(b.x()), (size - 1) / 2) * alpha + b.attribute<double>("bias");
  const Term direct = b.g() * base.apply(kPow, base.number(-beta));
  return direct - b.x() * sumAround(b.g() * b.y() / base, size / 2) * (2 * alpha * beta);
}

}  // namespace kiln::ops
