#include "ops/movement/views.h"

#include "ops/common/formulas.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

Compute defineRepeatEach(Call& call) {
  const Value& x = call[0];
  const int64_t axis = call.attributes.get<int64_t>("axis");
  const int64_t times = call.attributes.get<int64_t>("times");
  if (times < 1) throw ModelError("cannot repeat elements {} times", times);
  const Expr size = sizeAttribute(call, "size");
  const Expr available = x->type.shape[axis] * times;
  call.requireNonNegative(available - size, "takes {} of {} repeated elements", {size, available});
  const Exprs axes = makeAxes(replaced(x->type.shape, axis, size));
  return {axes, load(x, replaced(axes, axis, sym::floorDiv(axes[axis], times)))};
}

Compute defineDiagonal(Call& call) {
  const Value& x = call[0];
  const Integers pair = normalizeAxes(call.attributes.get<Integers>("axes"), x->type.rank());
  if (pair.size() != 2) throw ModelError("needs two axes for a diagonal, not {}", pair.size());
  call.requireEqual(x->type.shape[pair[0]], x->type.shape[pair[1]], "takes the diagonal of sizes {} and {}");
  const Exprs axes = makeAxes(x->type.shape);
  return {without(axes, pair[1]), load(x, replaced(axes, pair[1], axes[pair[0]]))};
}

Compute defineFrames(Call& call) {
  const Value& x = call[0];
  const int64_t axis = call.attributes.get<int64_t>("axis");
  const Expr length = sizeAttribute(call, "length");
  const Expr step = sizeAttribute(call, "step");
  const Expr& size = x->type.shape[axis];
  call.requireNonNegative(step - 1, "needs a positive step between frames, not {}", {step});
  call.requireNonNegative(size - length, "takes frames of {} from {} elements", {length, size});
  Exprs axes = makeAxes(replaced(x->type.shape, axis, length));
  const Expr frame = sym::index("frame", sym::floorDiv(size - length, step) + 1);
  const Scalar element = load(x, replaced(axes, axis, frame * step + axes[axis]));
  axes.insert(axes.begin() + axis, frame);
  return {axes, element};
}

}  // namespace

const Op kRepeatEach{.name = "repeat_each",
                     .doc = "x[i / times] along an axis, for i below size.",
                     .operands = {"x"},
                     .attributes = {{"times", Takes::Integer}, {"axis", Takes::Axis}, {"size", Takes::Size}},
                     .traits = Trait::View,
                     .compute = defineRepeatEach};
const Op kDiagonal{
    .name = "diagonal",
    .doc = "The elements whose positions along two axes of one size agree. The result lacks the second.",
    .operands = {"x"},
    .attributes = {{"axes", Takes::Integers}},
    .traits = Trait::View,
    .compute = defineDiagonal};
const Op kFrames{
    .name = "frames",
    .doc = "Replaces an axis by two: the windows of `length` that fit, `step` apart, and their elements.",
    .operands = {"x"},
    .attributes = {{"axis", Takes::Axis}, {"length", Takes::Size}, {"step", Takes::Size, Exprs{1}}},
    .traits = Trait::View,
    .compute = defineFrames};

extern const Family kViews{"Movement", {&kRepeatEach, &kDiagonal, &kFrames}};

Value repeatEach(Builder& builder, const Value& x, int64_t axis, int64_t times, const Expr& size) {
  return builder.add(kRepeatEach, {x}, {{"axis", axis}, {"times", times}, {"size", Exprs{size}}});
}

Value diagonal(Builder& builder, const Value& x, int64_t first, int64_t second) {
  return builder.add(kDiagonal, {x}, {{"axes", Integers{first, second}}});
}

Value frames(Builder& builder, const Value& x, int64_t axis, const Expr& length, const Expr& step) {
  return builder.add(kFrames, {x}, {{"axis", axis}, {"length", Exprs{length}}, {"step", Exprs{step}}});
}

}  // namespace kiln::ops
