#include "ops/movement/movement.h"

#include <algorithm>

#include "ops/common/broadcast.h"
#include "ops/common/operands.h"
#include "ops/gradients/backward.h"
#include "ops/movement/pad.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

using Sizes = std::span<const Expr>;

/// The fewest leading axes of each shape that evidently hold the same number of elements, or else all.
std::pair<size_t, size_t> leadingGroup(Sizes from, Sizes to) {
  for (size_t i = 1; i <= from.size(); ++i) {
    const Expr count = sym::product(from.first(i));
    for (size_t j = count == 1 ? 0 : 1; j <= to.size(); ++j) {
      if (sym::product(to.first(j)) == count) return {i, j};
    }
  }
  return {from.size(), to.size()};
}

/// Maps one group of axes at a time, so that an axis that the reshape leaves alone keeps its plain index.
Exprs reshapedIndices(Sizes from, Sizes to, Sizes axes) {
  Exprs indices;
  while (!from.empty()) {
    const auto [fromCount, toCount] = leadingGroup(from, to);
    const Expr position = sym::flatten(axes.first(toCount), to.first(toCount));
    for (const Expr& index : sym::unflatten(position, from.first(fromCount))) indices.push_back(index);
    from = from.subspan(fromCount);
    to = to.subspan(toCount);
    axes = axes.subspan(toCount);
  }
  return indices;
}

Compute defineReshape(Call& call) {
  const Type& from = call[0]->type;
  const auto& shape = call.attributes.get<Exprs>("shape");
  requireSizes(call, shape);
  call.requireEqual(from.elementCount(), sym::product(shape),
                    fmt::format("cannot reshape {} to {}: {{}} elements against {{}}", from.toString(),
                                sym::toString(shape)));
  const Exprs axes = makeAxes(shape);
  if (from.elementCount() == 0 || sym::product(shape) == 0) return {axes, constant(from.dtype, 0)};
  return {axes, load(call[0], reshapedIndices(from.shape, shape, axes))};
}

Compute defineTranspose(Call& call) {
  const Type& from = call[0]->type;
  const Integers permutation = normalizeAxes(call.attributes.get<Integers>("permutation"), from.rank());
  if (std::ssize(permutation) != from.rank()) {
    throw ModelError("cannot transpose {} by a permutation of {} axes", from.toString(), permutation.size());
  }
  Shape shape;
  for (const int64_t axis : permutation) shape.push_back(from.shape[axis]);
  const Exprs axes = makeAxes(shape);
  Exprs indices(axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) indices[permutation[axis]] = axes[axis];
  return {axes, load(call[0], indices)};
}

Compute defineSlice(Call& call) {
  const Value& x = call[0];
  const Exprs& starts = perAxis(call.attributes, "starts", x);
  const Exprs& steps = perAxis(call.attributes, "steps", x);
  const Exprs& sizes = perAxis(call.attributes, "sizes", x);
  requireSizes(call, sizes);
  const Exprs axes = makeAxes(sizes);
  Exprs indices;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const Expr& limit = x->type.shape[axis];
    const std::string message = fmt::format("slices element {{}} of axis {}, whose size is {{}}", axis);
    const bool isWhole = starts[axis] == 0 && steps[axis] == 1 && sizes[axis] == limit;
    for (const Expr& end :
         isWhole ? Exprs() : Exprs{starts[axis], starts[axis] + (sizes[axis] - 1) * steps[axis]}) {
      // An empty slice reads nothing, wherever it starts.
      call.requireNonNegative(sym::max(end, -sizes[axis]), message, {end, limit});
      call.requireNonNegative(sym::max(limit - 1 - end, -sizes[axis]), message, {end, limit});
    }
    indices.push_back(starts[axis] + axes[axis] * steps[axis]);
  }
  return {axes, load(x, indices)};
}

Compute defineBroadcastTo(Call& call) {
  const auto& shape = call.attributes.get<Exprs>("shape");
  requireSizes(call, shape);
  requireBroadcastsTo(call, call[0]->type.shape, shape);
  const Exprs axes = makeAxes(shape);
  return {axes, loadBroadcast(call[0], axes)};
}

Value ofReshape(const Backward& b) { return reshape(b.builder, b.gradient, b.shape()); }

Value ofTranspose(const Backward& b) {
  const Integers forward = normalizeAxes(b.attribute<Integers>("permutation"), std::ssize(b.shape()));
  Integers back(forward.size());
  for (int64_t axis = 0; axis < std::ssize(forward); ++axis) back[forward[axis]] = axis;
  return transpose(b.builder, b.gradient, back);
}

Value ofSlice(const Backward& b) {
  const auto isOne = [](const Expr& step) { return step == 1; };
  if (!std::ranges::all_of(b.attribute<Exprs>("steps"), isOne)) return ofPicking(b);
  const auto& before = b.attribute<Exprs>("starts");
  Exprs after = b.shape();
  for (size_t axis = 0; axis < after.size(); ++axis) {
    after[axis] += -before[axis] - b.gradient->type.shape[axis];
  }
  return pad(b.builder, b.gradient, before, after, scalar(b.gradient->type.dtype, 0));
}

}  // namespace

const Op kReshape{
    .name = "reshape",
    .doc =
        "The same elements in row-major order. The shape holds true sizes: 0 and -1 have no special meaning.",
    .operands = {"x"},
    .attributes = {{"shape", Takes::Sizes}},
    .traits = Trait::View,
    .compute = defineReshape,
    .derivative = ofReshape};
const Op kTranspose{.name = "transpose",
                    .doc = "Axis i of the result is axis permutation[i].",
                    .operands = {"x"},
                    .attributes = {{"permutation", Takes::Integers}},
                    .traits = Trait::View,
                    .compute = defineTranspose,
                    .derivative = ofTranspose};
const Op kSlice{
    .name = "slice",
    .doc = "x[start + i * step] for i below size, on every axis. A step may be negative. Nothing is clamped.",
    .operands = {"x"},
    .attributes = {{"starts", Takes::Sizes}, {"steps", Takes::Sizes}, {"sizes", Takes::Sizes}},
    .traits = Trait::View,
    .compute = defineSlice,
    .derivative = ofSlice};
const Op kBroadcastTo{.name = "broadcast_to",
                      .doc = "Repeats along new leading axes, and along those whose size is the constant 1.",
                      .operands = {"x"},
                      .attributes = {{"shape", Takes::Sizes}},
                      .traits = Trait::View,
                      .compute = defineBroadcastTo,
                      .derivative = unchanged};

extern const Family kMovements{"Movement", {&kReshape, &kTranspose, &kSlice, &kBroadcastTo}};

Value reshape(Builder& builder, const Value& x, Shape shape) {
  return builder.add(kReshape, {x}, {{"shape", std::move(shape)}});
}

Value squeeze(Builder& builder, const Value& x, const Integers& axes) {
  const Integers removed = normalizeAxes(axes, x->type.rank());
  const Attributes none;
  Call check{{}, none};
  Shape shape;
  for (int64_t axis = 0; axis < x->type.rank(); ++axis) {
    const Expr& size = x->type.shape[axis];
    if (std::ranges::count(removed, axis) == 0) {
      shape.push_back(size);
    } else {
      check.requireEqual(size, 1, fmt::format("cannot squeeze axis {}: its size is {{}}, not {{}}", axis));
    }
  }
  for (const Requirement& requirement : check.requirements) builder.require(requirement);
  return reshape(builder, x, std::move(shape));
}

Value unsqueeze(Builder& builder, const Value& x, const Integers& axes) {
  Integers inserted = normalizeAxes(axes, x->type.rank() + std::ssize(axes));
  std::ranges::sort(inserted);
  Shape shape = x->type.shape;
  for (const int64_t axis : inserted) shape.insert(shape.begin() + axis, 1);
  return reshape(builder, x, std::move(shape));
}

Value transpose(Builder& builder, const Value& x, const Integers& permutation) {
  return builder.add(kTranspose, {x}, {{"permutation", normalizeAxes(permutation, x->type.rank())}});
}

Value slice(Builder& builder, const Value& x, Exprs starts, Exprs steps, Shape sizes) {
  return builder.add(
      kSlice, {x}, {{"starts", std::move(starts)}, {"steps", std::move(steps)}, {"sizes", std::move(sizes)}});
}

Value sliceAxis(Builder& builder, const Value& x, int64_t axis, const Expr& start, const Expr& size,
                const Expr& step) {
  axis = normalizeAxis(axis, x->type.rank());
  Shape sizes = x->type.shape;
  Exprs starts(sizes.size(), 0);
  Exprs steps(sizes.size(), 1);
  starts[axis] = start;
  steps[axis] = step;
  sizes[axis] = size;
  return slice(builder, x, std::move(starts), std::move(steps), std::move(sizes));
}

Value broadcastTo(Builder& builder, const Value& x, Shape shape) {
  return builder.add(kBroadcastTo, {x}, {{"shape", std::move(shape)}});
}

}  // namespace kiln::ops
