#include "ops/windows/neighbours.h"

#include "ops/common/formulas.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/windows.h"
#include "ops/table.h"
#include "ops/windows/reach.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

Compute defineFoldPatches(Call& call) {
  const Type& patches = call[0]->type;
  checkRank(call[0], 3, "patches");
  const auto& sizes = call.attributes.get<Exprs>("sizes");
  const auto& kernel = call.attributes.get<Exprs>("kernel");
  if (kernel.size() != sizes.size())
    throw ModelError("has blocks of {} for an image of {}", sym::toString(kernel), sym::toString(sizes));
  requireSizes(call, sizes);
  const Expr tapCount = sym::product(kernel);
  for (const Expr& size : kernel)
    call.requireNonNegative(size - 1, "needs blocks of a positive size, not {}", {size});
  call.requireNonNegative(-sym::mod(patches.shape[1], tapCount), "cannot divide {} rows into blocks of {}",
                          {patches.shape[1], tapCount});
  const Shape shape = prepend(patches.shape[0], sym::floorDiv(patches.shape[1], tapCount), sizes);
  const Window window = Window::of(call.attributes, {patches.dtype, shape});

  const Exprs axes = makeAxes(shape);
  Exprs counts;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t stride = window.strides[axis];
    const Expr room =
        sizes[axis] + window.padsBefore[axis] + window.padsAfter[axis] - window.span(axis, kernel[axis]);
    call.requireNonNegative(room, "has blocks of {} that do not fit an image of {}",
                            {kernel[axis], sizes[axis]});
    counts.push_back(sym::floorDiv(room, stride) + 1);
  }
  call.requireEqual(patches.shape[2], sym::product(counts), "has {} blocks where the image has room for {}");
  const auto [terms, taps, positions, inside] = reachOf(window, std::span(axes).subspan(2), counts, kernel);
  const Scalar element = load(
      call[0], {axes[0], axes[1] * tapCount + sym::flatten(taps, kernel), sym::flatten(positions, counts)});
  const DType working = workingType(patches.dtype);
  return {axes, ir::cast(patches.dtype,
                         ir::reduce(Arithmetic::Add, terms,
                                    when(inside, ir::cast(working, element), constant(working, 0))))};
}

Scalar power(const Scalar& base, double exponent) {
  if (exponent != 0.75) return ir::apply(Arithmetic::Pow, {base, constant(base.dtype(), exponent)});
  const Scalar root = ir::apply(Arithmetic::Sqrt, {base});
  return root * ir::apply(Arithmetic::Sqrt, {root});
}

Compute defineLocalResponseNorm(Call& call) {
  const Value& x = call[0];
  checkFloat(x);
  checkLeastRank(x, 2, "data");
  const int64_t size = call.attributes.get<int64_t>("size");
  if (size < 1) throw ModelError("needs a positive size, not {}", size);
  const DType working = workingType(x->type.dtype);
  const Exprs axes = makeAxes(x->type.shape);
  const Expr& channels = x->type.shape[1];
  const Expr before = sym::min((size - 1) / 2, channels);
  const Expr tap = sym::index("t", before + 1 + sym::min(size / 2, channels));
  const Expr channel = axes[1] + tap - before;
  const Scalar neighbour = ir::cast(working, load(x, replaced(axes, 1, channel)));
  const Scalar sum =
      ir::reduce(Arithmetic::Add, {tap},
                 when({channel, channels - 1 - channel}, neighbour * neighbour, constant(working, 0)));
  const Scalar base = sum * (call.attributes.get<double>("alpha") / static_cast<double>(size)) +
                      call.attributes.get<double>("bias");
  return {axes, ir::cast(x->type.dtype, ir::cast(working, load(x, axes)) /
                                            power(base, call.attributes.get<double>("beta")))};
}

Compute defineCountGrams(Call& call) {
  const Value& tokens = call[0];
  const Value& grams = call[1];
  checkRank(tokens, 2, "tokens");
  checkRank(grams, 2, "n-grams");
  const Expr& length = tokens->type.shape[1];
  const Exprs axes = makeAxes({tokens->type.shape[0], grams->type.shape[0]});
  const Expr skip = sym::index("skip", sizeAttribute(call, "max_step"));
  const Expr start = sym::index("start", length);
  const Expr item = sym::index("item", grams->type.shape[1]);
  const Scalar agrees =
      ir::equal(load(tokens, {axes[0], start + item * (skip + 1)}), load(grams, {axes[1], item}));
  const Scalar matches = ir::cast(DType::I64, ir::reduce(Arithmetic::And, {item}, agrees));
  const Expr last = start + (sym::extentOf(item) - 1) * (skip + 1);
  return {axes,
          ir::reduce(Arithmetic::Add, {skip, start}, when({length - 1 - last}, matches, indexValue(0)))};
}

}  // namespace

const Op kFoldPatches{
    .name = "fold_patches",
    .doc = "Adds up [batch, channels * taps, positions] where a window over `sizes` would have read it.",
    .operands = {"patches"},
    .attributes = Window::parameters({{"sizes", Takes::Sizes}, {"kernel", Takes::Sizes}}),
    .traits = Trait::Linear,
    .compute = defineFoldPatches,
    .derivative = ofFoldPatches};
const Op kLocalResponseNorm{
    .name = "local_response_norm",
    .doc = "x / (bias + alpha * m) ** beta, where m is the mean square of the `size` channels around it.",
    .operands = {"x"},
    .attributes = {{"size", Takes::Integer},
                   {"alpha", Takes::Real, 1e-4},
                   {"beta", Takes::Real, 0.75},
                   {"bias", Takes::Real, 1.0}},
    .compute = defineLocalResponseNorm,
    .derivative = ofLocalResponseNorm};
const Op kCountGrams{.name = "count_grams",
                     .doc =
                         "How often each row of `grams` occurs in each row of `tokens`, its items 1 to "
                         "`max_step` apart, evenly: int64[rows of tokens, rows of grams].",
                     .operands = {"tokens", "grams"},
                     .attributes = {{"max_step", Takes::Size}},
                     .traits = Trait::Internal,
                     .compute = defineCountGrams};

extern const Family kNeighbourSums{"Windows", {&kFoldPatches, &kLocalResponseNorm, &kCountGrams}};

Value foldPatches(Builder& builder, const Value& patches, Shape sizes, Shape kernel, const Window& window) {
  Attributes attributes = window.toAttributes();
  attributes["sizes"] = std::move(sizes);
  attributes["kernel"] = std::move(kernel);
  return builder.add(kFoldPatches, {patches}, std::move(attributes));
}

Value localResponseNorm(Builder& builder, const Value& x, int64_t size, double alpha, double beta,
                        double bias) {
  return builder.add(kLocalResponseNorm, {x},
                     {{"size", size}, {"alpha", alpha}, {"beta", beta}, {"bias", bias}});
}

Value countGrams(Builder& builder, const Value& tokens, const Value& grams, const Expr& maxStep) {
  return builder.add(kCountGrams, {tokens, grams}, {{"max_step", Exprs{maxStep}}});
}

}  // namespace kiln::ops
