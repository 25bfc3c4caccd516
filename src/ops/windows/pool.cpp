#include "ops/windows/pool.h"

#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gradients/windows.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

struct Pool {
  Window window;
  Sweep sweep;
  /// Of the result, and of the element of the input that a tap reads.
  Exprs axes;
  Exprs indices;
};

Pool poolOf(Call& call) {
  const Type& x = call[0]->type;
  const Window window = Window::of(call.attributes, x);
  const auto& kernel = call.attributes.get<Integers>("kernel");
  if (kernel.size() != window.strides.size()) {
    throw ModelError("has a kernel of rank {} for {}", kernel.size(), x.toString());
  }
  const bool ceilMode = call.attributes.get<int64_t>("ceil_mode") != 0;
  const Sweep moves = sweep(call, window, Exprs(kernel.begin(), kernel.end()), ceilMode);
  const Expr batch = sym::index("n", x.shape[0]);
  const Expr channel = sym::index("c", x.shape[1]);
  return {window, moves, prepend(batch, channel, moves.outputs), prepend(batch, channel, moves.positions)};
}

Scalar combine(const Pool& pool, Arithmetic function, const Scalar& term) {
  return ir::reduce(function, pool.sweep.taps,
                    when(pool.sweep.inside, term, identityOf(function, term.dtype())));
}

Scalar workingElement(const Pool& pool, const Value& x) {
  return ir::cast(workingType(x->type.dtype), load(x, pool.indices));
}

template <Arithmetic Function>
Compute definePool(Call& call) {
  const Pool pool = poolOf(call);
  return {pool.axes, ir::cast(call[0]->type.dtype, combine(pool, Function, workingElement(pool, call[0])))};
}

/// How many of an output's taps along one axis read a position in [begin, end).
Expr tapsWithin(const Pool& pool, size_t axis, const Expr& begin, const Expr& end) {
  const Expr start = pool.window.position(axis, pool.sweep.outputs[axis], 0);
  const int64_t dilation = pool.window.dilations[axis];
  const Expr firstTap = sym::max(sym::ceilDiv(begin - start, dilation), 0);
  const Expr endTap = sym::min(sym::ceilDiv(end - start, dilation), sym::extentOf(pool.sweep.taps[axis]));
  return sym::max(endTap - firstTap, 0);
}

Compute defineAvgPool(Call& call) {
  const Value& x = call[0];
  checkFloat(x);
  const Pool pool = poolOf(call);
  const bool countPadding = call.attributes.get<int64_t>("count_padding") != 0;
  Expr count = 1;
  for (size_t axis = 0; axis < pool.sweep.taps.size(); ++axis) {
    const Expr& size = x->type.shape[axis + 2];
    count *= countPadding
                 ? tapsWithin(pool, axis, -pool.window.padsBefore[axis], size + pool.window.padsAfter[axis])
                 : tapsWithin(pool, axis, 0, size);
  }
  const Scalar sum = combine(pool, Arithmetic::Add, workingElement(pool, x));
  return {pool.axes, ir::cast(x->type.dtype, sum / ir::cast(sum.dtype(), indexValue(count)))};
}

Compute defineMaxPoolIndices(Call& call) {
  const Value& x = call[0];
  const Value& maxima = call[1];
  const Pool pool = poolOf(call);
  checkRank(maxima, x->type.rank(), "maxima");
  for (size_t axis = 0; axis < pool.axes.size(); ++axis) {
    call.requireEqual(maxima->type.shape[axis], sym::extentOf(pool.axes[axis]),
                      "has {} maxima for {} windows");
  }
  const Scalar element = load(x, pool.indices);
  const Scalar position = indexValue(sym::flatten(pool.indices, x->type.shape));
  const Scalar loses =
      ir::apply(Arithmetic::And, {ir::equal(element, element),
                                  ir::apply(Arithmetic::Not, {ir::equal(element, load(maxima, pool.axes))})});
  return {pool.axes, combine(pool, Arithmetic::Min, ir::select(loses, indexValue(INT64_MAX), position))};
}

Attributes attributesOf(const Pooling& pooling) {
  Attributes attributes = pooling.window.toAttributes();
  attributes["kernel"] = pooling.kernel;
  attributes["ceil_mode"] = int64_t{pooling.ceilMode};
  return attributes;
}

}  // namespace

const Op kMaxPool{
    .name = "max_pool",
    .doc = "The maximum of each window, which padding never wins.",
    .operands = {"x"},
    .attributes = Window::parameters({{"kernel", Takes::Integers}, {"ceil_mode", Takes::Flag, false}}),
    .traits = Trait::Pooling | Trait::FitsHalves,
    .compute = definePool<Arithmetic::Max>,
    .derivative = ofMaxPool};
const Op kSumPool{
    .name = "sum_pool",
    .doc = "The sum of each window.",
    .operands = {"x"},
    .attributes = Window::parameters({{"kernel", Takes::Integers}, {"ceil_mode", Takes::Flag, false}}),
    .traits = Trait::Pooling | Trait::Linear,
    .compute = definePool<Arithmetic::Add>,
    .derivative = ofSumPool};
const Op kAvgPool{.name = "avg_pool",
                  .doc = "The mean of each window, in which padding takes part only with `count_padding`.",
                  .operands = {"x"},
                  .attributes = Window::parameters({{"kernel", Takes::Integers},
                                                    {"ceil_mode", Takes::Flag, false},
                                                    {"count_padding", Takes::Flag, false}}),
                  .traits = Trait::Pooling | Trait::FitsHalves,
                  .compute = defineAvgPool,
                  .derivative = ofAvgPool};
const Op kMaxPoolIndices{
    .name = "max_pool_indices",
    .doc =
        "For each of the `maxima` that max_pool gave, the first row-major position in all of x that holds "
        "it.",
    .operands = {"x", "maxima"},
    .attributes = Window::parameters({{"kernel", Takes::Integers}, {"ceil_mode", Takes::Flag, false}}),
    .compute = defineMaxPoolIndices};

extern const Family kPoolings{"Windows", {&kMaxPool, &kSumPool, &kAvgPool, &kMaxPoolIndices}};

Value maxPool(Builder& builder, const Value& x, const Pooling& pooling) {
  return builder.add(kMaxPool, {x}, attributesOf(pooling));
}

Value sumPool(Builder& builder, const Value& x, const Pooling& pooling) {
  return builder.add(kSumPool, {x}, attributesOf(pooling));
}

Value avgPool(Builder& builder, const Value& x, const Pooling& pooling, bool countPadding) {
  Attributes attributes = attributesOf(pooling);
  attributes["count_padding"] = int64_t{countPadding};
  return builder.add(kAvgPool, {x}, std::move(attributes));
}

Value maxPoolIndices(Builder& builder, const Value& x, const Value& maxima, const Pooling& pooling) {
  return builder.add(kMaxPoolIndices, {x, maxima}, attributesOf(pooling));
}

}  // namespace kiln::ops
