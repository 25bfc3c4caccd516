#include "ops/movement/concat.h"

#include "ops/common/broadcast.h"
#include "ops/common/operands.h"
#include "ops/gradients/backward.h"
#include "ops/movement/movement.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

/// What holds from `start` up to the start of the next piece.
struct Piece {
  Expr start;
  Scalar element;
};

/// The piece that covers `position`, found by bisection.
Scalar choose(const Expr& position, std::span<const Piece> pieces) {
  if (pieces.size() == 1) return pieces.front().element;
  const size_t half = pieces.size() / 2;
  return when({pieces[half].start - 1 - position}, choose(position, pieces.first(half)),
              choose(position, pieces.subspan(half)));
}

Shape joinedShape(Call& call, int64_t joined) {
  const Value& first = call[0];
  Shape shape = first->type.shape;
  for (const Value& input : call.inputs.subspan(1)) {
    checkSameDType(first, input);
    const std::string failure = fmt::format("cannot concatenate {} and {} along axis {}",
                                            first->type.toString(), input->type.toString(), joined);
    if (input->type.rank() != first->type.rank()) throw ModelError(failure);
    for (int64_t axis = 0; axis < first->type.rank(); ++axis) {
      const Expr& size = input->type.shape[axis];
      shape[axis] = axis == joined ? shape[axis] + size
                                   : unifySizes(call, shape[axis], size, failure + ": size {} against {}");
    }
  }
  return shape;
}

Compute defineConcat(Call& call) {
  const int64_t axis = call.attributes.get<int64_t>("axis");
  const Exprs axes = makeAxes(joinedShape(call, axis));
  std::vector<Piece> pieces;
  Expr start = 0;
  for (const Value& input : call.inputs) {
    const Expr& size = input->type.shape[axis];
    if (size == 0) continue;
    Exprs indices = axes;
    indices[axis] = axes[axis] - start;
    pieces.push_back({start, load(input, indices)});
    start += size;
  }
  return {axes, pieces.empty() ? constant(call[0]->type.dtype, 0) : choose(axes[axis], pieces)};
}

Compute defineIota(Call& call) {
  const auto& shape = call.attributes.get<Exprs>("shape");
  requireSizes(call, shape);
  const Exprs axes = makeAxes(shape);
  return {axes, indexValue(axes[0])};
}

Compute defineSizes(Call& call) {
  const auto& values = call.attributes.get<Exprs>("values");
  const auto& dims = call.attributes.get<Integers>("shape");
  const Shape shape(dims.begin(), dims.end());
  requireSizes(call, shape);
  call.requireEqual(std::ssize(values), sym::product(shape), "has {} values for {} elements");
  const Exprs axes = makeAxes(shape);
  std::vector<Piece> pieces;
  for (const Expr& value : values) pieces.push_back({std::ssize(pieces), indexValue(value)});
  return {axes, pieces.empty() ? indexValue(0) : choose(sym::flatten(axes, shape), pieces)};
}

Value ofConcat(const Backward& b) {
  const int64_t axis = b.axis();
  Expr start = 0;
  for (size_t i = 0; i < b.position; ++i) start += b.node.inputs[i]->type.shape[axis];
  return sliceAxis(b.builder, b.gradient, axis, start, b.shape()[axis]);
}

}  // namespace

const Op kConcat{.name = "concat",
                 .doc = "Joins tensors along an axis that they have.",
                 .operands = {{"parts", kVariadic}},
                 .attributes = {{"axis", Takes::Axis, 0}},
                 .traits = Trait::FitsHalves,
                 .compute = defineConcat,
                 .derivative = ofConcat};
const Op kIota{.name = "iota",
               .doc = "The int64 vector 0, 1, ... of the one size in shape.",
               .attributes = {{"shape", Takes::Size}},
               .traits = Trait::Internal,
               .compute = defineIota};
const Op kSizes{.name = "sizes",
                .doc = "An int64 tensor of a fixed shape that holds the values of sizes, in row-major order.",
                .attributes = {{"values", Takes::Sizes}, {"shape", Takes::Integers}},
                .traits = Trait::Internal,
                .compute = defineSizes};

extern const Family kJoins{"Movement", {&kConcat, &kIota, &kSizes}};

Value concat(Builder& builder, Values inputs, int64_t axis) {
  return builder.add(kConcat, std::move(inputs), {{"axis", axis}});
}

Value iota(Builder& builder, const Expr& size) { return builder.add(kIota, {}, {{"shape", Exprs{size}}}); }

Value sizes(Builder& builder, Exprs values, Integers shape) {
  return builder.add(kSizes, {}, {{"values", std::move(values)}, {"shape", std::move(shape)}});
}

}  // namespace kiln::ops
