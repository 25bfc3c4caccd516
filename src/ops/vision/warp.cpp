#include "ops/vision/warp.h"

#include "ops/common/broadcast.h"
#include "ops/common/formulas.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/table.h"
#include "ops/vision/interpolation.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

/// Mirrors a position into the axis, at the centres of the outermost elements or at their edges.
Scalar reflected(const Scalar& position, const Expr& size, bool atCentres) {
  const int64_t repeated = atCentres ? 0 : 1;
  const Scalar whole = ir::cast(DType::I64, position);
  const Expr period = (size - 1 + repeated) * 2;
  const Scalar phase =
      ir::apply(Arithmetic::Rem, {ir::max(whole, indexValue(-repeated) - whole), indexValue(period)});
  return ir::min(phase, indexValue(period - repeated) - phase);
}

Taps gridTaps(Call& call, const Scalar& normalized, const Expr& size) {
  const auto& mode = call.attributes.get<std::string>("mode");
  const auto& padding = call.attributes.get<std::string>("padding");
  const bool aligned = flagAttribute(call, "align_corners");
  const Scalar length = indexAs(normalized.dtype(), size);
  Scalar coordinate = aligned ? (normalized + 1) * 0.5 * (length - 1) : ((normalized + 1) * length - 1) * 0.5;
  // Further out all taps read the edge, and an infinite coordinate would have no weights.
  if (padding == "border") coordinate = ir::min(atLeast(coordinate, -1), length);
  Taps taps = mode == "nearest"
                  ? Taps{{ir::apply(Arithmetic::Round, {coordinate}), constant(length.dtype(), 1)}}
                  : tapsAround({.cubic = mode == "cubic"}, coordinate);
  if (padding == "zeros") return zeroOutside(taps, size);
  if (padding == "border") return taps;
  for (Tap& tap : taps) tap.position = reflected(tap.position, size, aligned);
  return taps;
}

Compute defineGridSample(Call& call) {
  const Type& x = call[0]->type;
  const Value& grid = call[1];
  checkLeastRank(call[0], 3, "data");
  checkRank(grid, x.rank(), "a grid");
  checkFloat(grid);
  const Shape& points = grid->type.shape;
  call.requireEqual(points.back(), x.rank() - 2, "has {} coordinates for {} spatial axes");
  const Expr batch =
      sym::index("n", unifySizes(call, x.shape[0], points[0], "has a batch of {} and grids for {}"));
  const Expr channel = sym::index("c", x.shape[1]);
  const Exprs spatial = makeAxes({points.begin() + 1, points.end() - 1});
  const Exprs axes = prepend(batch, channel, spatial);
  requireSomethingToSample(call, axes);

  const bool fitsSingle = byteSize(x.dtype) <= 2 || x.dtype == DType::F32;
  const DType working = fitsSingle ? workingType(grid->type.dtype) : DType::F64;
  std::vector<Taps> taps;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const Scalar normalized = load(grid, joined(joined({batch}, spatial), Exprs{x.rank() - 1 - axis}));
    taps.push_back(gridTaps(call, ir::cast(working, normalized), x.shape[axis]));
  }
  return {axes, ir::cast(x.dtype, interpolate(call[0], {batch, channel}, taps))};
}

Compute defineAffineGrid(Call& call) {
  const Value& maps = call[0];
  const auto& sizes = call.attributes.get<Exprs>("sizes");
  const int64_t rank = std::ssize(sizes);
  checkFloat(maps);
  checkRank(maps, 3, "matrices");
  requireSizes(call, sizes);
  call.requireEqual(maps->type.shape[1], rank, "has matrices of {} rows for {} spatial axes");
  call.requireEqual(maps->type.shape[2], rank + 1, "has matrices of {} columns instead of {}");
  const Exprs axes = makeAxes(joined(joined({maps->type.shape[0]}, sizes), Exprs{rank}));
  const DType working = workingType(maps->type.dtype);
  const auto entry = [&](int64_t column) {
    return ir::cast(working, load(maps, {axes.front(), axes.back(), column}));
  };
  Scalar sum = entry(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Expr span = flagAttribute(call, "align_corners") ? sym::max(sizes[axis] - 1, 1) : sizes[axis];
    const Scalar coordinate = indexAs(working, axes[axis + 1] * 2 + 1 - sizes[axis]) / indexAs(working, span);
    sum = sum + entry(rank - 1 - axis) * coordinate;
  }
  return {axes, ir::cast(maps->type.dtype, sum)};
}

void requireShape(Call& call, const Value& value, const Shape& shape, std::string_view role) {
  checkRank(value, std::ssize(shape), role);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    call.requireEqual(value->type.shape[axis], shape[axis],
                      fmt::format("has {} of size {{}} along axis {} instead of {{}}", role, axis));
  }
}

Compute defineDeformedPatches(Call& call) {
  const Type& x = call[0]->type;
  checkFloat(call[0]);
  const Window window = Window::of(call.attributes, x);
  const auto& kernel = call.attributes.get<Exprs>("kernel");
  const int64_t rank = x.rank() - 2;
  if (std::ssize(kernel) != rank)
    throw ModelError("has a kernel of rank {} for {}", kernel.size(), x.toString());
  const int64_t groups = call.attributes.get<int64_t>("groups");
  if (groups < 1) throw ModelError("needs a positive number of offset groups, not {}", groups);
  call.requireNonNegative(-sym::mod(x.shape[1], groups), "cannot divide {} channels into {} groups",
                          {x.shape[1], groups});

  const Sweep moves = sweep(call, window, kernel);
  const Expr batch = sym::index("n", x.shape[0]);
  const Expr channel = sym::index("c", x.shape[1]);
  const Exprs axes = prepend(batch, channel, joined(moves.taps, moves.outputs));
  requireSomethingToSample(call, axes);
  const Expr slots = sym::product(kernel) * groups;
  const Expr slot = sym::floorDiv(channel, sym::floorDiv(x.shape[1], groups)) * sym::product(kernel) +
                    sym::flatten(moves.taps, kernel);
  requireShape(call, call[1], prepend(x.shape[0], slots * rank, sym::extentsOf(moves.outputs)), "offsets");

  const DType working = workingType(x.dtype);
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Scalar offset = ir::cast(working, load(call[1], prepend(batch, slot * rank + axis, moves.outputs)));
    taps.push_back(
        zeroOutside(tapsAround({}, indexAs(working, moves.positions[axis]) + offset), x.shape[axis + 2]));
  }
  Scalar sample = interpolate(call[0], {batch, channel}, taps);
  if (call.has(2)) {
    requireShape(call, call[2], prepend(x.shape[0], slots, sym::extentsOf(moves.outputs)), "a mask");
    sample = sample * ir::cast(working, load(call[2], prepend(batch, slot, moves.outputs)));
  }
  return {axes, ir::cast(x.dtype, sample)};
}

}  // namespace

const Op kGridSample{.name = "grid_sample",
                     .doc =
                         "Reads x at `grid` [batch, spatial..., spatial rank], which has the last axis first "
                         "and -1 and 1 at the edges, as in PyTorch.",
                     .operands = {"x", "grid"},
                     .attributes = {Parameter::oneOf("mode", {"linear", "nearest", "cubic"}),
                                    Parameter::oneOf("padding", {"zeros", "border", "reflection"}),
                                    {"align_corners", Takes::Flag, false}},
                     .compute = defineGridSample};
const Op kAffineGrid{
    .name = "affine_grid",
    .doc = "The grid of spatial `sizes` under the affine maps [batch, rank, rank + 1], for grid_sample.",
    .operands = {"maps"},
    .attributes = {{"sizes", Takes::Sizes}, {"align_corners", Takes::Flag, false}},
    .compute = defineAffineGrid};
const Op kDeformedPatches{
    .name = "deformed_patches",
    .doc =
        "What a deformable convolution multiplies by its weights: [batch, channels, taps..., spatial...]. "
        "`offsets` is [batch, groups * taps * spatial rank, spatial...], and `mask` is [batch, groups * "
        "taps, spatial...].",
    .operands = {"x", "offsets", {"mask", kOptional}},
    .attributes = Window::parameters({{"kernel", Takes::Sizes}, {"groups", Takes::Integer, 1}}),
    .compute = defineDeformedPatches};

extern const Family kWarps{"Images", {&kGridSample, &kAffineGrid, &kDeformedPatches}};

Value gridSample(Builder& builder, const Value& x, const Value& grid, std::string_view mode,
                 std::string_view padding, bool alignCorners) {
  return builder.add(kGridSample, {x, grid},
                     {{"mode", std::string(mode)},
                      {"padding", std::string(padding)},
                      {"align_corners", int64_t{alignCorners}}});
}

Value affineGrid(Builder& builder, const Value& maps, Shape sizes, bool alignCorners) {
  return builder.add(kAffineGrid, {maps},
                     {{"sizes", std::move(sizes)}, {"align_corners", int64_t{alignCorners}}});
}

Value deformedPatches(Builder& builder, const Value& x, const Value& offsets, const Value& mask,
                      const Window& window, Shape kernel, int64_t groups) {
  Attributes attributes = window.toAttributes();
  attributes["kernel"] = std::move(kernel);
  attributes["groups"] = groups;
  return builder.add(kDeformedPatches, {x, offsets, mask}, std::move(attributes));
}

}  // namespace kiln::ops
