#include "ops/indexing/gather.h"

#include "ops/common/broadcast.h"
#include "ops/common/operands.h"
#include "ops/gradients/backward.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

/// `list`, with `count` entries from `first` on replaced by `inserted`.
Exprs splice(Exprs list, int64_t first, int64_t count, std::span<const Expr> inserted) {
  list.insert(list.erase(list.begin() + first, list.begin() + first + count), inserted.begin(),
              inserted.end());
  return list;
}

/// x[indices], where `chosen` gives the indices from axis `first` on.
Scalar loadChosen(const Value& x, Exprs indices, int64_t first, const std::vector<Scalar>& chosen) {
  for (size_t i = 0; i < chosen.size(); ++i) indices[first + i] = sym::index("at", x->type.shape[first + i]);
  Scalar element = load(x, indices);
  for (size_t i = chosen.size(); i-- > 0;) {
    element = ir::bind(indices[first + i], wrapIndex(chosen[i], x->type.shape[first + i]), element);
  }
  return element;
}

Compute defineGather(Call& call) {
  const Value& x = call[0];
  const Value& indices = call[1];
  const int64_t axis = call.attributes.get<int64_t>("axis");
  const Exprs axes = makeAxes(splice(x->type.shape, axis, 1, indices->type.shape));
  const int64_t rank = indices->type.rank();
  const Scalar chosen = load(indices, {axes.begin() + axis, axes.begin() + axis + rank});
  return {axes, loadChosen(x, splice(axes, axis, rank, Exprs(1)), axis, {chosen})};
}

Compute defineGatherElements(Call& call) {
  const Value& x = call[0];
  const Value& indices = call[1];
  checkRank(indices, x->type.rank(), "indices");
  const int64_t axis = call.attributes.get<int64_t>("axis");
  for (int64_t other = 0; other < x->type.rank(); ++other) {
    if (other == axis) continue;
    const Expr& needed = indices->type.shape[other];
    const Expr& size = x->type.shape[other];
    call.requireNonNegative(size - needed, fmt::format("has {{}} indices along axis {} of size {{}}", other),
                            {needed, size});
  }
  const Exprs axes = makeAxes(indices->type.shape);
  return {axes, loadChosen(x, axes, axis, {load(indices, axes)})};
}

Compute defineGatherNd(Call& call) {
  const Value& x = call[0];
  const Value& indices = call[1];
  checkLeastRank(indices, 1, "indices");
  const int64_t batch = call.attributes.get<int64_t>("batch_axes");
  const int64_t outer = indices->type.rank() - 1;
  const auto depth = indices->type.shape.back().constant();
  if (batch < 0 || batch > outer || !depth || batch + *depth > x->type.rank()) {
    throw ModelError("cannot index {} by {} with {} batch axes", x->type.toString(), indices->type.toString(),
                     batch);
  }
  Shape shape = splice(x->type.shape, 0, batch + *depth, std::span(indices->type.shape).first(outer));
  for (int64_t axis = 0; axis < batch; ++axis) {
    shape[axis] = unifySizes(call, x->type.shape[axis], shape[axis], "has a batch of {} but indices for {}");
  }
  const Exprs axes = makeAxes(shape);
  std::vector<Scalar> chosen;
  for (int64_t i = 0; i < *depth; ++i) {
    Exprs position(axes.begin(), axes.begin() + outer);
    position.emplace_back(i);
    chosen.push_back(load(indices, position));
  }
  return {axes, loadChosen(x, splice(axes, batch, outer - batch, Exprs(*depth)), batch, chosen)};
}

Value ofGather(const Backward& b) { return throughGather(b, b.g(), b.node.inputs[1]); }

Value ofGatherElements(const Backward& b) {
  return addUp(b.builder, b.shape(), b.node.inputs[1], b.g(), b.axis());
}

}  // namespace

const Op kGather{
    .name = "gather",
    .doc = "Takes the positions `indices` along an axis, whose place their axes take. NumPy's take.",
    .operands = {"x", {"indices", kOwnDType}},
    .attributes = {{"axis", Takes::Axis, 0}},
    .traits = Trait::Picks,
    .compute = defineGather,
    .derivative = ofGather};
const Op kGatherElements{
    .name = "gather_elements",
    .doc = "Takes each element from its own position along an axis. NumPy's take_along_axis.",
    .operands = {"x", {"indices", kOwnDType}},
    .attributes = {{"axis", Takes::Axis, 0}},
    .traits = Trait::Picks,
    .compute = defineGatherElements,
    .derivative = ofGatherElements};
const Op kGatherNd{
    .name = "gather_nd",
    .doc = "Takes what the last axis of `indices` points to, after `batch_axes` axes that both share.",
    .operands = {"x", {"indices", kOwnDType}},
    .attributes = {{"batch_axes", Takes::Integer, 0}},
    .traits = Trait::Picks,
    .compute = defineGatherNd};

extern const Family kGathers{"Indexing", {&kGather, &kGatherElements, &kGatherNd}};

Value gather(Builder& builder, const Value& x, const Value& indices, int64_t axis) {
  return builder.add(kGather, {x, indices}, {{"axis", axis}});
}

Value gatherElements(Builder& builder, const Value& x, const Value& indices, int64_t axis) {
  return builder.add(kGatherElements, {x, indices}, {{"axis", axis}});
}

Value gatherNd(Builder& builder, const Value& x, const Value& indices, int64_t batchAxes) {
  return builder.add(kGatherNd, {x, indices}, {{"batch_axes", batchAxes}});
}

Scalar wrapIndex(const Scalar& index, const Expr& size) {
  if (!isInteger(index.dtype())) throw ModelError("needs integer indices, not {}", shortName(index.dtype()));
  Scalar wide = ir::cast(DType::I64, index);
  if (isUnsigned(index.dtype())) return wide;
  return ir::select(ir::less(wide, indexValue(0)), wide + indexValue(size), wide);
}

}  // namespace kiln::ops
