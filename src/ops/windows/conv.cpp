#include "ops/windows/conv.h"

#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/windows.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

/// Checks the weights against the data, and gives the number of groups.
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

/// The sum over the taps and one group's channels, plus the bias if there is one.
Scalar accumulate(Call& call, Exprs taps, const Expr& channel, const Expr& output, const Exprs& inside,
                  const Scalar& element, const Scalar& weight) {
  const DType dtype = element.dtype();
  const DType working = workingType(dtype);
  taps.push_back(channel);
  const Scalar padded = when(inside, ir::cast(working, element), constant(working, 0));
  Scalar sum = ir::reduce(Arithmetic::Add, std::move(taps), padded * ir::cast(working, weight));
  if (call.has(2)) {
    const Value& bias = call[2];
    checkSameDType(call[0], bias);
    checkRank(bias, 1, "a bias");
    call.requireEqual(bias->type.shape[0], sym::extentOf(output),
                      "has a bias of size {} for {} output channels");
    sum = sum + ir::cast(working, load(bias, {output}));
  }
  return ir::cast(dtype, sum);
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

/// Each output gathers from the inputs that a forward convolution would have spread to it.
Sweep transposedSweep(Call& call, const Window& window) {
  Sweep result;
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    const int64_t stride = window.strides[axis];
    const Expr& kernel = call[1]->type.shape[axis + 2];
    const Expr lastStart = (call[0]->type.shape[axis + 2] - 1) * stride;
    const Expr size =
        lastStart + window.span(axis, kernel) - window.padsBefore[axis] - window.padsAfter[axis];
    requireSizes(call, {size});
    const Expr output = result.outputs.emplace_back(sym::index(fmt::format("o{}", axis), size));
    const Expr tap = result.taps.emplace_back(sym::index(fmt::format("t{}", axis), kernel));
    const Expr start = output + window.padsBefore[axis] - tap * window.dilations[axis];
    result.positions.push_back(sym::floorDiv(start, stride));
    result.inside.insert(result.inside.end(), {start, lastStart - start, -sym::mod(start, stride)});
  }
  return result;
}

Compute defineConvTranspose(Call& call) {
  const Value& x = call[0];
  const Value& weights = call[1];
  checkSameDType(x, weights);
  const Window window = Window::of(call.attributes, x->type);
  const int64_t groups = checkedGroups(call);
  const Shape& filter = weights->type.shape;
  requireChannels(call, filter[0]);

  const Expr inputsPerGroup = sym::floorDiv(filter[0], groups);
  const Expr batch = sym::index("n", x->type.shape[0]);
  const Expr output = sym::index("oc", filter[1] * groups);
  const Expr channel = sym::index("c", inputsPerGroup);
  const Expr input = sym::floorDiv(output, filter[1]) * inputsPerGroup + channel;
  const auto [outputs, taps, positions, inside] = transposedSweep(call, window);
  return {prepend(batch, output, outputs),
          accumulate(call, taps, channel, output, inside, load(x, prepend(batch, input, positions)),
                     load(weights, prepend(input, sym::mod(output, filter[1]), taps)))};
}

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
const Op kConvTranspose{
    .name = "conv_transpose",
    .doc =
        "The transposed convolution, with weights [channels, outputs / groups, taps...]. The pads are "
        "removed from the full result, whose size is (size - 1) * stride + span.",
    .operands = {"x", "weights", {"bias", kOptional}},
    .attributes = Window::parameters({{"groups", Takes::Integer, 1}}),
    .traits = Trait::Product,
    .compute = defineConvTranspose,
    .derivative = ofConvTranspose};

extern const Family kConvolutions{"Windows", {&kConv, &kIntegerConv, &kConvTranspose}};

Value conv(Builder& builder, const Value& x, const Value& weights, const Value& bias, const Window& window,
           int64_t groups) {
  return addConvolution(builder, kConv, {x, weights, bias}, window, groups);
}

Value integerConv(Builder& builder, const Value& x, const Value& weights, const Window& window,
                  int64_t groups) {
  return addConvolution(builder, kIntegerConv, {x, weights}, window, groups);
}

Value convTranspose(Builder& builder, const Value& x, const Value& weights, const Value& bias,
                    const Window& window, int64_t groups) {
  return addConvolution(builder, kConvTranspose, {x, weights, bias}, window, groups);
}

}  // namespace kiln::ops
