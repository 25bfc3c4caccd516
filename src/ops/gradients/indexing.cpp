#include <algorithm>

#include "ops/common/axes.h"
#include "ops/gradients/rules.h"
#include "ops/indexing/gather.h"
#include "ops/indexing/scatter.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/movement/pad.h"
#include "ops/movement/views.h"
#include "ops/vision/resize.h"

namespace kiln::ops::gradients {
namespace {

using namespace ir;
using sym::Expr;
using sym::Exprs;

int64_t axisOf(const Backward& b) {
  return normalizeAxis(b.attribute<int64_t>("axis"), b.node.inputs[0]->type.rank());
}

Value flattened(Builder& builder, const Value& x) { return reshape(builder, x, {x->type.elementCount()}); }

/// Sums of `updates` in a tensor of `shape`, as scatterElements places them.
Value addUp(Builder& builder, const Shape& shape, const Value& indices, const Value& updates, int64_t axis) {
  return scatterElements(builder, filled(builder, {updates->type.dtype, shape}, 0), indices, updates, axis,
                         "add");
}

/// For any operator that only picks elements of its first input. Applied to their positions, it tells where
/// each gradient belongs.
Value ofPicking(const Backward& b) {
  const Expr count = b.input()->type.elementCount();
  Values inputs = b.node.inputs;
  inputs[0] = reshape(b.builder, iota(b.builder, count), b.shape());
  const Value sources = flattened(b.builder, b.builder.add(*b.node.op, inputs, b.node.attributes));
  return reshape(b.builder, addUp(b.builder, {count}, sources, flattened(b.builder, b.g()), 0), b.shape());
}

Value ofReshape(const Backward& b) { return reshape(b.builder, b.gradient, b.shape()); }
Value ofBroadcastTo(const Backward& b) { return b.gradient; }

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

Value ofConcat(const Backward& b) {
  const int64_t axis = axisOf(b);
  Expr start = 0;
  for (size_t i = 0; i < b.position; ++i) start += b.node.inputs[i]->type.shape[axis];
  return sliceAxis(b.builder, b.gradient, axis, start, b.shape()[axis]);
}

/// Takes `gradient` back through a gather of `indices` along the node's axis.
Value throughGather(const Backward& b, const Value& gradient, const Value& indices) {
  const int64_t axis = axisOf(b);
  Shape picked = b.shape();
  picked[axis] = indices->type.elementCount();
  Shape column(picked.size() - axis, 1);
  column.front() = picked[axis];
  const Value places = broadcastTo(b.builder, reshape(b.builder, indices, column), picked);
  return addUp(b.builder, b.shape(), places, reshape(b.builder, gradient, picked), axis);
}

Value ofGather(const Backward& b) { return throughGather(b, b.g(), b.node.inputs[1]); }

Value ofGatherElements(const Backward& b) {
  return addUp(b.builder, b.shape(), b.node.inputs[1], b.g(), axisOf(b));
}

Value ofWeightedGather(const Backward& b) {
  if (b.position != 0) throw ModelError("its positions and weights have no gradient rule");
  const int64_t axis = axisOf(b);
  const Value& positions = b.node.inputs[1];
  Shape table = positions->type.shape;
  const Value weights = broadcastTo(b.builder, b.node.inputs[2], table);
  table.resize(b.shape().size() - axis + 1, 1);
  const Value shares =
      mul(b.builder, unsqueeze(b.builder, b.gradient, {axis}), reshape(b.builder, weights, table));
  return throughGather(b, shares, positions);
}

Value ofScatter(const Backward& b) {
  const auto& reduction = b.attribute<std::string>("reduction");
  if (reduction != "none" && reduction != "add") {
    throw ModelError("the reduction {} has no gradient rule", quote(reduction));
  }
  const Value& indices = b.node.inputs[1];
  if (b.position == 2) {
    return b.node.is(kScatterNd) ? gatherNd(b.builder, b.gradient, indices, 0)
                                 : gatherElements(b.builder, b.gradient, indices, axisOf(b));
  }
  if (reduction == "add") return b.gradient;
  return b.builder.add(*b.node.op, {b.gradient, indices, filled(b.builder, b.node.inputs[2]->type, 0)},
                       b.node.attributes);
}

}  // namespace

Rules indexingRules() {
  return {
      {&kReshape, ofReshape},         {&kBroadcastTo, ofBroadcastTo},
      {&kTranspose, ofTranspose},     {&kSlice, ofSlice},
      {&kConcat, ofConcat},           {&kPad, ofPad},
      {&kPadReflect, ofPicking},      {&kPadEdge, ofPicking},
      {&kPadWrap, ofPicking},         {&kRepeatEach, ofPicking},
      {&kDiagonal, ofPicking},        {&kFrames, ofPicking},
      {&kGather, ofGather},           {&kGatherElements, ofGatherElements},
      {&kGatherNd, ofPicking},        {&kWeightedGather, ofWeightedGather},
      {&kScatterElements, ofScatter}, {&kScatterNd, ofScatter},
  };
}

}  // namespace kiln::ops::gradients
