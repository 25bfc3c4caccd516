#include "ops/vision/resizing.h"

#include <cmath>

#include "ops/common/constants.h"
#include "ops/common/formulas.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/movement/concat.h"
#include "ops/movement/views.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;

namespace {

/// Beyond this, a size that is worked out from a scale in float32 need not be a multiple.
constexpr double kMostRepetitions = 4096;

/// How often each element is repeated, if that is all that happens.
std::optional<int64_t> repetitions(const AxisResize& resize, const ResizeMethod& method) {
  const double scale = soleElement(resize.scale).value_or(0);
  if (scale < 1 || scale > kMostRepetitions || scale != std::floor(scale)) return std::nullopt;
  const auto& [mode, transform, rounding, resampling] = method;
  const bool floors = transform == "asymmetric" && (rounding == "floor" || rounding.empty());
  const bool centres =
      (transform == "half_pixel" || transform == "pytorch_half_pixel") && rounding.starts_with("round");
  return floors || centres ? std::optional(static_cast<int64_t>(scale)) : std::nullopt;
}

Resampling plainResampling(Call& call, bool cubic, DType dtype) {
  const Filter filter{cubic, call.attributes.get<double>("cubic_slope")};
  return {filter, scalar(dtype, 1), filter.radius(), flagAttribute(call, "exclude_outside")};
}

Values expandResize(Builder& builder, Call& call) {
  const Type& type = call[0]->type;
  const auto& targets = call.attributes.get<sym::Exprs>("sizes");
  const auto& mode = call.attributes.get<std::string>("mode");
  if (mode != "nearest" && !isFloat(type.dtype))
    throw ModelError("can only interpolate floats, not {}", type.toString());
  const int64_t first = type.rank() - std::ssize(targets);
  if (first < 0) throw ModelError("has {} sizes for {} axes", targets.size(), type.rank());
  requireSizes(call, targets);
  const DType dtype = mode == "nearest" ? DType::F32 : workingType(type.dtype);
  const ResizeMethod method{mode, call.attributes.get<std::string>("transform"),
                            call.attributes.get<std::string>("rounding"),
                            plainResampling(call, mode == "cubic", dtype)};
  Value y = call[0];
  // The last axis is the dearest to gather along, so it goes first, while an enlarged result is still small.
  for (int64_t axis = type.rank() - 1; axis >= first; --axis) {
    const sym::Expr& from = type.shape[axis];
    const sym::Expr& to = targets[axis - first];
    call.requireNonNegative(sym::max(from - 1, -to), "cannot resize an empty axis to {}", {to});
    const AxisResize resize{from, to, sizeRatio(builder, to, from, dtype)};
    y = resizeAxis(builder, y, axis, resize, resizeCoordinates(builder, resize, method.transform), method);
  }
  return {ops::cast(builder, y, type.dtype)};
}

Values expandResample(Builder& builder, Call& call) {
  checkFloat(call[0]);
  checkFloat(call[1]);
  const DType dtype = workingType(call[1]->type.dtype);
  Resampling options = plainResampling(call, flagAttribute(call, "cubic"), dtype);
  if (call.has(2)) options.sharpness = ops::cast(builder, call[2], dtype);
  if (call.attributes.contains("reach")) options.reach = sizeAttribute(call, "reach");
  call.requireNonNegative(options.reach - 1, "needs a positive reach, not {}", {options.reach});
  const int64_t axis = call.attributes.get<int64_t>("axis");
  const Value y = resample(builder, call[0], axis, ops::cast(builder, call[1], dtype), options);
  return {ops::cast(builder, y, call[0]->type.dtype)};
}

}  // namespace

const Op kResize{
    .name = "resize",
    .doc = "Resizes the last axes to `sizes`. The options are those of ONNX's Resize.",
    .operands = {"x"},
    .attributes = {{"sizes", Takes::Sizes},
                   Parameter::oneOf("mode", {"nearest", "linear", "cubic"}),
                   Parameter::oneOf("transform",
                                    {"half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel",
                                     "tf_half_pixel_for_nn", "half_pixel_symmetric"}),
                   Parameter::oneOf("rounding", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
                   {"cubic_slope", Takes::Real, -0.75},
                   {"exclude_outside", Takes::Flag, int64_t{0}}},
    .expand = expandResize};
const Op kResample{
    .name = "resample",
    .doc =
        "Interpolates along an axis, at a vector of coordinates. Against aliasing, a `sharpness` under 1 "
        "widens the filter, and `reach` says how many elements on each side it then needs.",
    .operands = {"x", "coordinates", {"sharpness", kOptional}},
    .attributes = {{"axis", Takes::Axis},
                   {"reach", Takes::Size, kOptional},
                   {"cubic", Takes::Flag, int64_t{0}},
                   {"cubic_slope", Takes::Real, -0.75},
                   {"exclude_outside", Takes::Flag, int64_t{0}}},
    .expand = expandResample};

extern const Family kResizes{"Images", {&kResize, &kResample}};

Value sizeRatio(Builder& builder, const sym::Expr& to, const sym::Expr& from, DType dtype) {
  const auto times = to == from ? 1 : sym::floorDiv(to, from).constant();
  if (times && from * *times == to) return scalar(dtype, static_cast<double>(*times));
  const auto number = [&](const sym::Expr& size) {
    return ops::cast(builder, sizes(builder, {size}, {}), dtype);
  };
  const Value numerator = number(to);
  return ops::div(builder, numerator, number(from));
}

Value resizeAxis(Builder& builder, const Value& x, int64_t axis, const AxisResize& resize,
                 const Value& coordinates, const ResizeMethod& method) {
  if (method.mode != "nearest") return resample(builder, x, axis, coordinates, method.resampling);
  if (const auto times = repetitions(resize, method)) return repeatEach(builder, x, axis, *times, resize.to);
  const auto by = [&](std::string_view rounding) {
    return nearestPositions(builder, coordinates, resize.from, rounding);
  };
  if (!method.rounding.empty()) return gather(builder, x, by(method.rounding), axis);
  const Value shrinks = ops::less(builder, resize.scale, scalar(resize.scale->type.dtype, 1));
  return gather(builder, x, builder.add(kSelect, {shrinks, by("ceil"), by("floor")}), axis);
}

}  // namespace kiln::ops
