#include "ops/windows/conv.h"

#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/windows.h"
#include "ops/table.h"
#include "ops/windows/filters.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

int64_t checkedGroups(Call& call) {
  const Value& weights = call[1];
  checkRank(weights, call[0]->type.rank(), "weights");
  const int64_t groups = call.attributes.get<int64_t>("groups");
  if (groups < 1) throw ModelError("needs a positive number of groups, not {}", groups);
  const Expr& channels = weights->type.shape[0];
  call.requireNonNegative(-sym::mod(channels, groups), "cannot divide {} channels into {} groups",
                          {channels, groups});
  return groups;
}

void requireChannels(Call& call, const Expr& expected) {
  call.requireEqual(call[0]->type.shape[1], expected,
                    fmt::format("cannot convolve {} with {}: {{}} input channels against {{}}",
                                call[0]->type.toString(), call[1]->type.toString()));
}

Scalar withBias(Call& call, const Scalar& sum, const Expr& output) {
  if (!call.has(2)) return sum;
  const Value& bias = call[2];
  checkSameDType(call[0], bias);
  checkRank(bias, 1, "a bias");
  call.requireEqual(bias->type.shape[0], sym::extentOf(output),
                    "has a bias of size {} for {} output channels");
  return sum + ir::cast(sum.dtype(), load(bias, {output}));
}

namespace {

/// The sum over the taps and one group's channels, plus the bias if there is one.
Scalar accumulate(Call& call, Exprs taps, const Expr& channel, const Expr& output, const Exprs& inside,
                  const Scalar& element, const Scalar& weight) {
  const DType dtype = element.dtype();
  const DType working = workingType(dtype);
  taps.push_back(channel);
  const Scalar padded = when(inside, ir::cast(working, element), constant(working, 0));
  const Scalar sum = ir::reduce(Arithmetic::Add, std::move(taps), padded * ir::cast(working, weight));
  return ir::cast(dtype, withBias(call, sum, output));
}

/// `sum` gives the result from the arguments of `accumulate`.
Compute convolve(Call& call, decltype(accumulate)* sum) {
  const Value& x = call[0];
  const Value& weights = call[1];
  const Window window = Window::of(call.attributes, x->type);
  const int64_t groups = checkedGroups(call);
  const Shape& filter = weights->type.shape;
  requireChannels(call, filter[1] * groups);

  const Expr batch = sym::index("n", x->type.shape[0]);
  const Expr output = sym::index("oc", filter[0]);
  const Expr channel = sym::index("c", filter[1]);
  const Expr input = sym::floorDiv(output, sym::floorDiv(filter[0], groups)) * filter[1] + channel;
  const auto [outputs, taps, positions, inside] = sweep(call, window, std::span(filter).subspan(2));
  return {prepend(batch, output, outputs),
          sum(call, taps, channel, output, inside, load(x, prepend(batch, input, positions)),
              load(weights, prepend(output, channel, taps)))};
}

Scalar accumulateBytes(Call& call, Exprs taps, const Expr& channel, const Expr& output, const Exprs& inside,
                       const Scalar& element, const Scalar& weight) {
  checkBytes(call[0]);
  checkBytes(call[1]);
  return accumulate(call, std::move(taps), channel, output, inside, ir::cast(DType::I32, element),
                    ir::cast(DType::I32, weight));
}

Compute defineConv(Call& call) {
  checkSameDType(call[0], call[1]);
  return convolve(call, accumulate);
}

Compute defineIntegerConv(Call& call) { return convolve(call, accumulateBytes); }

Value addConvolution(Builder& builder, const Op& op, Values inputs, const Window& window, int64_t groups) {
  Attributes attributes = window.toAttributes();
  attributes["groups"] = groups;
  return builder.add(op, std::move(inputs), std::move(attributes));
}

}  // namespace

const Op kConv{
    .name = "conv",
    .doc = "Convolves with weights [outputs, channels / groups, taps...] and adds a bias [outputs].",
    .operands = {"x", "weights", {"bias", kOptional}},
    .attributes = Window::parameters({{"groups", Takes::Integer, 1}}),
    .traits = Trait::Product,
    .compute = defineConv,
    .derivative = ofConv};
const Op kIntegerConv{
    .name = "integer_conv",
    .doc = "conv of int8 or uint8, summed in int32. It is fastest with uint8 data and int8 weights.",
    .operands = {"x", "weights"},
    .attributes = Window::parameters({{"groups", Takes::Integer, 1}}),
    .traits = Trait::Product,
    .compute = defineIntegerConv};

extern const Family kConvolutions{"Windows", {&kConv, &kIntegerConv}};

Value conv(Builder& builder, const Value& x, const Value& weights, const Value& bias, const Window& window,
           int64_t groups) {
  return addConvolution(builder, kConv, {x, weights, bias}, window, groups);
}

Value integerConv(Builder& builder, const Value& x, const Value& weights, const Window& window,
                  int64_t groups) {
  return addConvolution(builder, kIntegerConv, {x, weights}, window, groups);
}

}  // namespace kiln::ops
