#include "ops/indexing/scatter.h"

#include "ops/common/formulas.h"
#include "ops/common/operands.h"
#include "ops/common/statements.h"
#include "ops/gradients/backward.h"
#include "ops/indexing/gather.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Exprs;

namespace {

Statement update(Call& call, const Scalar& place, const Scalar& value) {
  const auto& reduction = call.attributes.get<std::string>("reduction");
  const bool logical = value.dtype() == DType::Bool;
  if (reduction == "none") return assign(place, value);
  if (reduction == "add") return assign(place, logical ? either(place, value) : place + value);
  if (reduction == "mul") return assign(place, logical ? both(place, value) : place * value);
  return assign(place, reduction == "min" ? ir::min(place, value) : ir::max(place, value));
}

Value addCopy(Routine& routine, const Value& x) {
  const Exprs axes = makeAxes(x->type.shape);
  return addOutput(routine, Compute{axes, load(x, axes)});
}

void requireUpdates(Call& call, const Shape& shape) {
  checkSameDType(call[0], call[2]);
  checkRank(call[2], std::ssize(shape), "updates");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    call.requireEqual(call[2]->type.shape[axis], shape[axis],
                      fmt::format("has {{}} updates along axis {} instead of {{}}", axis));
  }
}

Routine defineScatterElements(Call& call) {
  const Value& x = call[0];
  const Value& indices = call[1];
  checkRank(indices, x->type.rank(), "indices");
  requireUpdates(call, indices->type.shape);
  const int64_t axis = call.attributes.get<int64_t>("axis");
  for (int64_t other = 0; other < x->type.rank(); ++other) {
    if (other == axis) continue;
    const Exprs sizes{indices->type.shape[other], x->type.shape[other]};
    call.requireNonNegative(sizes[1] - sizes[0],
                            fmt::format("has {{}} indices along axis {} of size {{}}", other), sizes);
  }
  const Exprs axes = makeAxes(indices->type.shape);
  Routine routine{.axes = without(axes, axis)};
  const Scalar place =
      loadAt(addCopy(routine, x), axes, axis, wrapIndex(load(indices, axes), x->type.shape[axis]));
  routine.body = {forEach(axes[axis], {update(call, place, load(call[2], axes))})};
  return routine;
}

Routine defineScatterNd(Call& call) {
  const Value& x = call[0];
  const Value& indices = call[1];
  checkLeastRank(indices, 1, "indices");
  const auto depth = indices->type.shape.back().constant();
  if (!depth || *depth > x->type.rank())
    throw ModelError("cannot index {} by {}", x->type.toString(), indices->type.toString());
  const Exprs outer = makeAxes(without(indices->type.shape, indices->type.rank() - 1), "u");
  const Exprs target = makeAxes(x->type.shape);
  const auto inner = std::span(target).subspan(*depth);
  requireUpdates(call, sym::extentsOf(joined(outer, inner)));

  Routine routine;
  Statement write =
      forAll(inner, {update(call, load(addCopy(routine, x), target), load(call[2], joined(outer, inner)))});
  for (int64_t axis = *depth; axis-- > 0;) {
    const Scalar index = wrapIndex(load(indices, joined(outer, Exprs{axis})), x->type.shape[axis]);
    write = withIndex(target[axis], index, {write});
  }
  routine.body = {forAll(outer, {write})};
  return routine;
}

Value ofScatter(const Backward& b) {
  const auto& reduction = b.attribute<std::string>("reduction");
  if (reduction != "none" && reduction != "add") {
    throw ModelError("the reduction {} has no gradient rule", quote(reduction));
  }
  const Value& indices = b.node.inputs[1];
  if (b.position == 2) {
    return b.node.is(kScatterNd) ? gatherNd(b.builder, b.gradient, indices, 0)
                                 : gatherElements(b.builder, b.gradient, indices, b.axis());
  }
  if (reduction == "add") return b.gradient;
  return b.builder.add(*b.node.op, {b.gradient, indices, filled(b.builder, b.node.inputs[2]->type, 0)},
                       b.node.attributes);
}

Parameter combination() { return Parameter::oneOf("reduction", {"none", "add", "mul", "min", "max"}); }

}  // namespace

const Op kScatterElements{
    .name = "scatter_elements",
    .doc = "x with `updates` written, or combined by `reduction`, where gather_elements would read.",
    .operands = {"x", {"indices", kOwnDType}, "updates"},
    .attributes = {{"axis", Takes::Axis, 0}, combination()},
    .routine = defineScatterElements,
    .derivative = ofScatter};
const Op kScatterNd{
    .name = "scatter_nd",
    .doc = "x with `updates` written, or combined by `reduction`, where gather_nd would read.",
    .operands = {"x", {"indices", kOwnDType}, "updates"},
    .attributes = {combination()},
    .routine = defineScatterNd,
    .derivative = ofScatter};

extern const Family kScatters{"Indexing", {&kScatterElements, &kScatterNd}};

Value scatterElements(Builder& builder, const Value& x, const Value& indices, const Value& updates,
                      int64_t axis, std::string_view reduction) {
  return builder.add(kScatterElements, {x, indices, updates},
                     {{"axis", axis}, {"reduction", std::string(reduction)}});
}

Value scatterNd(Builder& builder, const Value& x, const Value& indices, const Value& updates,
                std::string_view reduction) {
  return builder.add(kScatterNd, {x, indices, updates}, {{"reduction", std::string(reduction)}});
}

}  // namespace kiln::ops
