#include "ops/vision/resize.h"

#include "ops/common/axes.h"
#include "ops/common/broadcast.h"
#include "ops/common/formulas.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reductions/reduce.h"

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
  if (transform != "tf_crop_and_resize") throw ModelError("has the unknown transform {}", quote(transform));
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
  const auto upFrom = [&](double fraction) {
    return floorOf(x) + ir::cast(x.dtype(), ir::less(constant(x.dtype(), fraction), x - floorOf(x)));
  };
  if (rounding == "round_prefer_floor") return upFrom(0.5 + kTieWidth);
  if (rounding == "round_prefer_ceil") return upFrom(0.5 - kTieWidth);
  throw ModelError("has the unknown rounding {}", quote(rounding));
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
  const int64_t axis = normalizeAxis(call.attributes.get<int64_t>("axis"), x->type.rank());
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

}  // namespace

const Op kResizeCoordinates{"resize_coordinates", defineResizeCoordinates};
const Op kNearestPositions{"nearest_positions", defineNearestPositions};
const Op kFilterPositions{"filter_positions", defineFilterPositions};
const Op kFilterWeights{"filter_weights", defineFilterWeights};
const Op kWeightedGather{"weighted_gather", defineWeightedGather};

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
