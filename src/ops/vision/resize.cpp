#include "ops/vision/resize.h"

#include "ops/common/broadcast.h"
#include "ops/common/formulas.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/backward.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

/// Sums of up to this many terms are written out.
constexpr int64_t kMaxUnrolledTaps = 4;
/// As in ONNX Runtime, a coordinate this near to a tie is one, which only the rounding of the scale has
/// moved.
constexpr double kTieWidth = 1e-6;

Scalar scalarInput(Call& call, size_t position) {
  checkRank(call[position], 0, "a scale or a bound");
  checkFloat(call[position]);
  return load(call[position], {});
}

Scalar coordinateOf(Call& call, const Expr& position) {
  const auto& transform = call.attributes.get<std::string>("transform");
  const Scalar scale = scalarInput(call, 0);
  const Scalar x = indexAs(scale.dtype(), position);
  const Scalar from = indexAs(scale.dtype(), sizeAttribute(call, "from"));
  const Scalar to = indexAs(scale.dtype(), sym::extentOf(position));
  const Scalar zero = constant(scale.dtype(), 0);
  const Exprs hasSeveral{sym::extentOf(position) - 2};
  Scalar centre = (x + 0.5) / scale;
  if (transform == "asymmetric") return x / scale;
  if (transform == "half_pixel") return centre - 0.5;
  if (transform == "tf_half_pixel_for_nn") return centre;
  if (transform == "pytorch_half_pixel") return when(hasSeveral, centre - 0.5, zero);
  if (transform == "half_pixel_symmetric") return from * 0.5 * (-(to / (scale * from)) + 1) + centre - 0.5;
  if (transform == "align_corners") return when(hasSeveral, x * (from - 1) / (to - 1), zero);
  const Scalar start = scalarInput(call, 1);
  const Scalar end = scalarInput(call, 2);
  return when(hasSeveral, start * (from - 1) + x * (end - start) * (from - 1) / (to - 1),
              (start + end) * 0.5 * (from - 1));
}

Compute defineResizeCoordinates(Call& call) {
  const Exprs axes = makeAxes({sizeAttribute(call, "to")});
  return {axes, coordinateOf(call, axes[0])};
}

Scalar rounded(const Scalar& x, std::string_view rounding) {
  if (rounding == "floor") return floorOf(x);
  if (rounding == "ceil") return ceilOf(x);
  const double upFrom = rounding == "round_prefer_floor" ? 0.5 + kTieWidth : 0.5 - kTieWidth;
  return floorOf(x) + ir::cast(x.dtype(), ir::less(constant(x.dtype(), upFrom), x - floorOf(x)));
}

Compute defineNearestPositions(Call& call) {
  const Exprs axes = makeAxes(call[0]->type.shape);
  const Scalar nearest = rounded(load(call[0], axes), call.attributes.get<std::string>("rounding"));
  return {axes, clampIndex(nearest, sizeAttribute(call, "size") - 1)};
}

/// An entry of the tables, and its distance from its coordinate.
struct Entry {
  Exprs axes;
  Scalar position;
  Scalar distance;
};

Entry entryOf(Call& call) {
  checkRank(call[0], 1, "coordinates");
  const Expr reach = sizeAttribute(call, "reach");
  const Exprs axes = makeAxes({reach * 2, call[0]->type.shape[0]});
  const Scalar coordinate = load(call[0], {axes[1]});
  const Scalar position = floorOf(coordinate) + indexAs(coordinate.dtype(), axes[0] + 1 - reach);
  return {axes, position, position - coordinate};
}

Compute defineFilterPositions(Call& call) {
  const Entry entry = entryOf(call);
  return {entry.axes, clampIndex(entry.position, sizeAttribute(call, "size") - 1)};
}

Compute defineFilterWeights(Call& call) {
  const Entry entry = entryOf(call);
  const Filter filter{flagAttribute(call, "cubic"), call.attributes.get<double>("slope")};
  const Scalar weight = filter.weight(entry.distance * scalarInput(call, 1));
  if (!flagAttribute(call, "exclude_outside")) return {entry.axes, weight};
  return {entry.axes, zeroUnless(isWithin(entry.position, sizeAttribute(call, "size") - 1), weight)};
}

Compute defineWeightedGather(Call& call) {
  const Value& x = call[0];
  const Value& positions = call[1];
  const Value& weights = call[2];
  checkRank(positions, 2, "positions");
  checkRank(weights, 2, "weights");
  const Shape table = broadcastShapes(call, positions->type.shape, weights->type.shape);
  const int64_t axis = call.attributes.get<int64_t>("axis");
  const Exprs axes = makeAxes(replaced(x->type.shape, axis, table[1]));
  const auto term = [&](const Expr& tap) {
    const Scalar position = ir::cast(DType::I64, load(positions, {tap, axes[axis]}));
    return weighted(load(weights, {tap, axes[axis]}), loadAt(x, axes, axis, position));
  };
  const int64_t count = table[0].constant().value_or(0);
  if (count < 1 || count > kMaxUnrolledTaps) {
    const Expr tap = sym::index("tap", table[0]);
    return {axes, ir::reduce(Arithmetic::Add, {tap}, term(tap))};
  }
  Scalar sum = term(0);
  for (int64_t tap = 1; tap < count; ++tap) sum = sum + term(tap);
  return {axes, sum};
}

Value ofWeightedGather(const Backward& b) {
  if (b.position != 0) throw ModelError("its positions and weights have no gradient rule");
  const int64_t axis = b.axis();
  const Value& positions = b.node.inputs[1];
  Shape table = positions->type.shape;
  const Value weights = broadcastTo(b.builder, b.node.inputs[2], table);
  table.resize(b.shape().size() - axis + 1, 1);
  const Value shares =
      mul(b.builder, unsqueeze(b.builder, b.gradient, {axis}), reshape(b.builder, weights, table));
  return throughGather(b, shares, positions);
}

}  // namespace

const Op kResizeCoordinates{
    .name = "resize_coordinates",
    .doc =
        "For each position of the resized axis, its coordinate on the original one, in the dtype of the "
        "scale.",
    .operands = {"scale", {"start", kOptional}, {"end", kOptional}},
    .attributes = {{"from", Takes::Size},
                   {"to", Takes::Size},
                   Parameter::oneOf("transform",
                                    {"half_pixel", "asymmetric", "tf_half_pixel_for_nn", "pytorch_half_pixel",
                                     "half_pixel_symmetric", "align_corners", "tf_crop_and_resize"})},
    .traits = Trait::Internal,
    .compute = defineResizeCoordinates};
const Op kNearestPositions{
    .name = "nearest_positions",
    .doc = "The int64 positions in [0, size) that coordinates round to.",
    .operands = {"coordinates"},
    .attributes = {{"size", Takes::Size},
                   Parameter::oneOf("rounding",
                                    {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})},
    .traits = Trait::Internal,
    .compute = defineNearestPositions};
const Op kFilterPositions{.name = "filter_positions",
                          .doc = "The table [2 * reach, coordinates] of the elements around coordinates.",
                          .operands = {"coordinates"},
                          .attributes = {{"size", Takes::Size}, {"reach", Takes::Size}},
                          .traits = Trait::Internal,
                          .compute = defineFilterPositions};
const Op kFilterWeights{.name = "filter_weights",
                        .doc = "The weights of those elements.",
                        .operands = {"coordinates", "sharpness"},
                        .attributes = {{"size", Takes::Size, kOptional},
                                       {"reach", Takes::Size},
                                       {"cubic", Takes::Flag},
                                       {"slope", Takes::Real},
                                       {"exclude_outside", Takes::Flag}},
                        .traits = Trait::Internal,
                        .compute = defineFilterWeights};
const Op kWeightedGather{.name = "weighted_gather",
                         .doc = "The weighted sum along an axis that those two tables describe.",
                         .operands = {"x", "positions", "weights"},
                         .attributes = {{"axis", Takes::Axis}},
                         .traits = Trait::Internal,
                         .compute = defineWeightedGather,
                         .derivative = ofWeightedGather};

extern const Family kResizeSteps{
    "Images",
    {&kResizeCoordinates, &kNearestPositions, &kFilterPositions, &kFilterWeights, &kWeightedGather}};

Value resizeCoordinates(Builder& builder, const AxisResize& resize, std::string_view transform) {
  return builder.add(
      kResizeCoordinates, {resize.scale, resize.start, resize.end},
      {{"from", Exprs{resize.from}}, {"to", Exprs{resize.to}}, {"transform", std::string(transform)}});
}

Value nearestPositions(Builder& builder, const Value& coordinates, const Expr& size,
                       std::string_view rounding) {
  return builder.add(kNearestPositions, {coordinates},
                     {{"size", Exprs{size}}, {"rounding", std::string(rounding)}});
}

Value resample(Builder& builder, const Value& x, int64_t axis, const Value& coordinates,
               const Resampling& options) {
  Attributes table{{"size", Exprs{x->type.shape[axis]}}, {"reach", Exprs{options.reach}}};
  const Value positions = builder.add(kFilterPositions, {coordinates}, table);
  table["cubic"] = int64_t{options.filter.cubic};
  table["slope"] = options.filter.slope;
  table["exclude_outside"] = int64_t{options.excludeOutside};
  const Value weights = builder.add(kFilterWeights, {coordinates, options.sharpness}, table);
  const Value shares = ops::div(builder, weights, ops::reduce(builder, kReduceSum, weights, {0}, true));
  return builder.add(kWeightedGather, {x, positions, shares}, {{"axis", axis}});
}

}  // namespace kiln::ops
