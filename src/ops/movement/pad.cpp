#include "ops/movement/pad.h"

#include "ops/common/operands.h"
#include "ops/gradients/backward.h"
#include "ops/table.h"
#include "ops/windows/window.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

Exprs paddedAxes(Call& call) {
  const Exprs& before = perAxis(call.attributes, "before", call[0]);
  const Exprs& after = perAxis(call.attributes, "after", call[0]);
  Shape shape = call[0]->type.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += before[axis] + after[axis];
  requireSizes(call, shape);
  return makeAxes(shape);
}

Compute definePad(Call& call) {
  const Value& x = call[0];
  const Value& value = call[1];
  checkSameDType(x, value);
  call.requireEqual(value->type.elementCount(), 1, "has {} values to pad with instead of {}");
  const Exprs axes = paddedAxes(call);
  const auto& before = call.attributes.get<Exprs>("before");
  Exprs indices;
  for (size_t axis = 0; axis < axes.size(); ++axis) indices.push_back(axes[axis] - before[axis]);
  const Scalar filler = load(value, Exprs(value->type.rank(), 0));
  return {axes, when(inBounds(indices, x->type.shape), load(x, indices), filler)};
}

Expr reflect(const Expr& position, const Expr& size) {
  const Expr period = sym::max(2 * (size - 1), 1);
  const Expr phase = sym::mod(position, period);
  return sym::min(phase, period - phase);
}

Expr clampToEdge(const Expr& position, const Expr& size) { return sym::min(sym::max(position, 0), size - 1); }

/// `Fold` brings any position into a size that is not 0.
template <Expr (*Fold)(const Expr& position, const Expr& size)>
Compute definePadFromInput(Call& call) {
  const Exprs axes = paddedAxes(call);
  const auto& before = call.attributes.get<Exprs>("before");
  const auto& after = call.attributes.get<Exprs>("after");
  Exprs indices;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const Expr start = sym::max(-before[axis], 0);
    const Expr kept = call[0]->type.shape[axis] - start - sym::max(-after[axis], 0);
    const Expr added = sym::max(sym::max(before[axis], after[axis]), 0);
    call.requireNonNegative(kept - sym::min(added, 1),
                            fmt::format("cannot pad axis {} from {{}} elements", axis), {kept});
    const Expr position = axes[axis] - sym::max(before[axis], 0);
    indices.push_back(start + (added == 0 ? position : Fold(position, kept)));
  }
  return {axes, load(call[0], indices)};
}

Value ofPad(const Backward& b) {
  Exprs before = b.attribute<Exprs>("before");
  Exprs after = b.attribute<Exprs>("after");
  if (b.position == 1) {
    const Value inside = filled(b.builder, {DType::Bool, b.node.inputs[0]->type.shape}, 0);
    const Value border = pad(b.builder, inside, before, after, scalar(DType::Bool, 1));
    return flattened(b.builder, onlyWhere({b.builder, border}, b.g()));
  }
  for (Expr& amount : before) amount = -amount;
  for (Expr& amount : after) amount = -amount;
  return pad(b.builder, b.gradient, before, after, scalar(b.gradient->type.dtype, 0));
}

Op padMode(std::string_view name, Compute (*compute)(Call&)) {
  return {.name = name,
          .doc = "Pads as NumPy's mode of this name does, after removing what negative amounts remove.",
          .operands = {"x"},
          .attributes = {{"before", Takes::Sizes}, {"after", Takes::Sizes}},
          .traits = Trait::View | Trait::Internal,
          .compute = compute};
}

}  // namespace

const Op kPad{.name = "pad",
              .doc = "Adds elements of one value around each axis. A negative amount removes elements.",
              .operands = {"x", "value"},
              .attributes = {{"before", Takes::Sizes}, {"after", Takes::Sizes}},
              .traits = Trait::FitsHalves,
              .compute = definePad,
              .derivative = ofPad};
const Op kPadReflect = padMode("pad_reflect", definePadFromInput<reflect>);
const Op kPadEdge = padMode("pad_edge", definePadFromInput<clampToEdge>);
const Op kPadWrap = padMode("pad_wrap", definePadFromInput<sym::mod>);

extern const Family kPaddings{"Movement", {&kPad, &kPadReflect, &kPadEdge, &kPadWrap}};

Value pad(Builder& builder, const Value& x, Exprs before, Exprs after, const Value& value) {
  return builder.add(kPad, {x, value}, {{"before", std::move(before)}, {"after", std::move(after)}});
}

Value padFromInput(Builder& builder, const Op& mode, const Value& x, Exprs before, Exprs after) {
  return builder.add(mode, {x}, {{"before", std::move(before)}, {"after", std::move(after)}});
}

}  // namespace kiln::ops
