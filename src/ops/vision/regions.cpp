#include "ops/vision/regions.h"

#include <algorithm>
#include <array>

#include "ops/common/broadcast.h"
#include "ops/common/constants.h"
#include "ops/common/formulas.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reductions/reduce.h"
#include "ops/table.h"
#include "ops/vision/interpolation.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

/// Along one axis of a bin. A box that needs more is an error, where it would otherwise run for hours.
constexpr int64_t kMaxSamples = 16384;

const Integers& binsOf(Call& call) {
  const auto& bins = call.attributes.get<Integers>("bins");
  if (bins.size() != 2 || std::min(bins[0], bins[1]) < 1)
    throw ModelError("needs a positive height and width for its result");
  return bins;
}

/// Where a box starts and ends along the height (axis 0) or the width, in pixels.
std::array<Scalar, 2> edgesOf(Call& call, const Value& boxes, const Expr& region, int64_t axis) {
  checkFloat(boxes);
  checkRank(boxes, 2, "boxes");
  call.requireEqual(boxes->type.shape[1], 4, "has {} numbers for each box instead of {}");
  const auto edge = [&](int64_t column) {
    return ir::cast(workingType(boxes->type.dtype), load(boxes, {region, column})) *
           call.attributes.get<double>("scale");
  };
  return {edge(1 - axis), edge(3 - axis)};
}

struct Bins {
  Scalar start;
  Scalar size;
};

Bins alignedBins(Call& call, const Value& boxes, const Expr& region, int64_t axis) {
  const auto [start, end] = edgesOf(call, boxes, region, axis);
  const auto count = static_cast<double>(binsOf(call)[axis]);
  if (!flagAttribute(call, "half_pixel")) return {start, atLeast(end - start, 1) / count};
  return {start - 0.5, ((end - 0.5) - (start - 0.5)) / count};
}

Compute defineRegionBinSizes(Call& call) {
  checkRank(call[0], 2, "boxes");
  const Exprs axes = makeAxes({call[0]->type.shape[0], 2});
  const Scalar size = when({-axes[1]}, alignedBins(call, call[0], axes[0], 0).size,
                           alignedBins(call, call[0], axes[0], 1).size);
  return {axes, atLeast(ir::cast(DType::I64, ceilOf(size)), 0)};
}

/// The result's axes.
Exprs checkedAxes(Call& call) {
  checkFloat(call[0]);
  checkRank(call[0], 4, "images");
  checkRank(call[1], 2, "boxes");
  checkRank(call[2], 1, "batch indices");
  const Expr regions =
      unifySizes(call, call[1]->type.shape[0], call[2]->type.shape[0], "has {} boxes and {} batch indices");
  return makeAxes({regions, call[0]->type.shape[1], binsOf(call)[0], binsOf(call)[1]});
}

Scalar inImage(Call& call, const Expr& region, const Expr& image, const Scalar& body) {
  return ir::bind(image, ir::cast(DType::I64, load(call[2], {region})), ir::cast(call[0]->type.dtype, body));
}

/// A sample within a pixel of the image reads its edge, and one further out is 0.
Taps sampleTaps(const Scalar& coordinate, const Expr& size) {
  Taps taps = tapsAround({}, ir::min(atLeast(coordinate, 0), indexAs(coordinate.dtype(), size - 1)));
  for (Tap& tap : taps) tap.weight = zeroUnless(isWithin(coordinate + 1, size + 1), tap.weight);
  return taps;
}

Compute defineRegionAlign(Call& call) {
  const Exprs axes = checkedAxes(call);
  requireSomethingToSample(call, axes);
  const Shape& shape = call[0]->type.shape;
  const auto& most = call.attributes.get<Exprs>("samples");
  if (most.size() != 2) throw ModelError("needs two numbers of samples, not {}", sym::toString(most));
  requireSizes(call, most);
  const bool adapts = call.has(3);
  const Exprs counts = adapts ? makeAxes({most[0] + 1, most[1] + 1}, "count") : most;
  const Exprs samples = makeAxes(most, "sample");

  const DType working = workingType(call[1]->type.dtype);
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < 2; ++axis) {
    const auto [start, size] = alignedBins(call, call[1], axes[0], axis);
    const Scalar within = (indexAs(working, samples[axis]) + 0.5) * size / indexAs(working, counts[axis]);
    taps.push_back(sampleTaps(start + indexAs(working, axes[axis + 2]) * size + within, shape[axis + 2]));
  }
  const Arithmetic combine = flagAttribute(call, "maximum") ? Arithmetic::Max : Arithmetic::Add;
  const Expr image = sym::index("image", shape[0]);
  const Scalar sample =
      when({counts[0] - 1 - samples[0], counts[1] - 1 - samples[1]},
           interpolate(call[0], {image, axes[1]}, taps, combine), identityOf(combine, working));
  Scalar total = ir::reduce(combine, samples, sample);
  if (combine == Arithmetic::Add) total = total / indexAs(working, counts[0] * counts[1]);
  total = when({counts[0] - 1, counts[1] - 1}, total, constant(working, 0));
  if (adapts) {
    checkRank(call[3], 2, "counts");
    requireBroadcastsTo(call, call[3]->type.shape, {sym::extentOf(axes[0]), 2});
    for (int64_t axis = 0; axis < 2; ++axis)
      total = ir::bind(counts[axis], ir::cast(DType::I64, load(call[3], {axes[0], axis})), total);
  }
  return {axes, inImage(call, axes[0], image, total)};
}

Scalar roundedAway(const Scalar& x) {
  return ir::select(ir::less(x, constant(x.dtype(), 0)), ceilOf(x - 0.5), floorOf(x + 0.5));
}

Compute defineRegionMax(Call& call) {
  const Exprs axes = checkedAxes(call);
  const Shape& shape = call[0]->type.shape;
  const Exprs pixel = makeAxes({shape[2], shape[3]}, "pixel");
  const Exprs begins = makeAxes({shape[2] + 1, shape[3] + 1}, "begin");
  const Exprs ends = makeAxes(sym::extentsOf(begins), "end");
  const Expr image = sym::index("image", shape[0]);
  const DType working = workingType(call[0]->type.dtype);

  Scalar largest = ir::cast(working, load(call[0], {image, axes[1], pixel[0], pixel[1]}));
  for (const size_t axis : {1, 0}) {
    const Exprs inside{pixel[axis] - begins[axis], ends[axis] - 1 - pixel[axis]};
    largest = ir::reduce(Arithmetic::Max, {pixel[axis]},
                         when(inside, largest, identityOf(Arithmetic::Max, working)));
  }
  largest = when({ends[0] - begins[0] - 1, ends[1] - begins[1] - 1}, largest, constant(working, 0));
  for (int64_t axis = 0; axis < 2; ++axis) {
    const auto [first, last] = edgesOf(call, call[1], axes[0], axis);
    const Scalar start = roundedAway(first);
    const Scalar size = atLeast(roundedAway(last) - start + 1, 1) / static_cast<double>(binsOf(call)[axis]);
    const Scalar bin = indexAs(size.dtype(), axes[axis + 2]);
    largest = ir::bind(begins[axis], clampIndex(start + floorOf(bin * size), shape[axis + 2]), largest);
    largest = ir::bind(ends[axis], clampIndex(start + ceilOf((bin + 1) * size), shape[axis + 2]), largest);
  }
  return {axes, inImage(call, axes[0], image, largest)};
}

}  // namespace

const Op kRegionBinSizes{
    .name = "region_bin_sizes",
    .doc = "The int64[regions, 2] sizes of the bins in pixels, rounded up.",
    .operands = {"boxes"},
    .attributes = {{"bins", Takes::Integers}, {"scale", Takes::Real, 1.0}, {"half_pixel", Takes::Flag, true}},
    .traits = Trait::Internal,
    .compute = defineRegionBinSizes};
const Op kRegionAlign{.name = "region_align",
                      .doc =
                          "Each bin combines bilinear samples. `samples` counts those of every bin or, if "
                          "each region has its own `counts`, the most that there are.",
                      .operands = {"x", "boxes", {"images", kOwnDType}, {"counts", kOptional | kOwnDType}},
                      .attributes = {{"bins", Takes::Integers},
                                     {"scale", Takes::Real, 1.0},
                                     {"half_pixel", Takes::Flag, true},
                                     {"samples", Takes::Sizes},
                                     {"maximum", Takes::Flag, false}},
                      .compute = defineRegionAlign};
const Op kRegionMax{
    .name = "region_max",
    .doc =
        "RoI pooling: the largest pixel that each bin touches, or 0. The operands are those of region_align.",
    .operands = {"x", "boxes", {"images", kOwnDType}},
    .attributes = {{"bins", Takes::Integers}, {"scale", Takes::Real, 1.0}},
    .compute = defineRegionMax};

extern const Family kRegionPoolings{"Images", {&kRegionBinSizes, &kRegionAlign, &kRegionMax}};

Value regionAlign(Builder& builder, const Value& x, const Value& boxes, const Value& images,
                  const RegionPooling& pooling, const RegionSampling& sampling) {
  if (sampling.samples < 0 || sampling.samples > kMaxSamples) {
    throw ModelError("takes {} samples along a bin, which is not between 0 and {}", sampling.samples,
                     kMaxSamples);
  }
  Attributes attributes{
      {"bins", pooling.bins}, {"scale", pooling.scale}, {"half_pixel", int64_t{sampling.halfPixel}}};
  Values inputs{x, boxes, images};
  Exprs samples(2, sampling.samples);
  if (sampling.samples == 0) {
    inputs.push_back(builder.add(kRegionBinSizes, {boxes}, attributes));
    const Value most = ops::reduce(builder, kReduceMax, inputs.back(), {0}, false);
    samples = builder.readSizes(maximum(builder, most, integerScalar(DType::I64, 0)), {0, kMaxSamples});
  }
  attributes["samples"] = samples;
  attributes["maximum"] = int64_t{sampling.maximum};
  return builder.add(kRegionAlign, std::move(inputs), std::move(attributes));
}

Value regionMax(Builder& builder, const Value& x, const Value& boxes, const Value& images,
                const RegionPooling& pooling) {
  return builder.add(kRegionMax, {x, boxes, images}, {{"bins", pooling.bins}, {"scale", pooling.scale}});
}

}  // namespace kiln::ops
