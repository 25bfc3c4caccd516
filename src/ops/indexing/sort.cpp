#include "ops/indexing/sort.h"

#include "ops/common/formulas.h"
#include "ops/common/heap.h"
#include "ops/common/operands.h"
#include "ops/common/statements.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

/// Fills `result` along `axis` with the first positions out of `total`, in O(total log count) steps: a heap
/// holds the best so far, with the worst of them on top.
Routine selectFirst(const Exprs& result, size_t axis, const Expr& total, const Heap::Order& before) {
  Routine routine{.axes = without(result, axis)};
  const Value positions = addOutput(routine, Type{DType::I64, sym::extentsOf(result)});
  const Expr& step = result[axis];
  const Expr& count = sym::extentOf(step);
  if (count == 0) return routine;
  const Heap best(routine, count, [&](const Scalar& a, const Scalar& b) { return before(b, a); });
  const Expr later = sym::index("later", (total - count) * sym::min(count, 1));
  const Scalar candidate = indexValue(count + later);
  routine.body = {
      best.clear(),
      forEach(step, {best.append(indexValue(step))}),
      best.arrange(),
      forEach(later, {ifThen(before(candidate, best.top()), {best.replaceTop(candidate)})}),
      forEach(step, {assign(load(positions, replaced(result, axis, count - 1 - step)), best.top()),
                     best.removeTop()}),
  };
  return routine;
}

Routine defineTopPositions(Call& call) {
  const Value& x = call[0];
  const int64_t axis = call.attributes.get<int64_t>("axis");
  const Expr count = sizeAttribute(call, "count");
  const Expr& total = x->type.shape[axis];
  call.requireNonNegative(total - count, "takes {} elements from an axis of size {}", {count, total});
  const Exprs axes = makeAxes(replaced(x->type.shape, axis, count));
  const auto keyOf = [&](const Scalar& position) { return loadAt(x, axes, axis, position); };
  return selectFirst(axes, axis, total, orderByKey(keyOf, flagAttribute(call, "largest")));
}

Routine defineSortRows(Call& call) {
  const Value& x = call[0];
  checkRank(x, 2, "rows");
  const Shape& shape = x->type.shape;
  const auto before = [&](const Scalar& a, const Scalar& b) {
    // The first difference decides. It scores twice its column, and one more if it is in favour of `b`.
    const Expr first = sym::index("first", shape[0]);
    const Expr second = sym::index("second", shape[0]);
    const Expr column = sym::index("column", shape[1]);
    const Scalar left = load(x, {first, column});
    const Scalar right = load(x, {second, column});
    const Scalar tie = indexValue(shape[1] * 2) + ir::cast(DType::I64, ir::lessEqual(b, a));
    const Scalar score = ir::select(sortsBelow(left, right), indexValue(column * 2),
                                    ir::select(sortsBelow(right, left), indexValue(column * 2 + 1), tie));
    const Scalar decision =
        ir::bind(first, a, ir::bind(second, b, ir::reduce(Arithmetic::Min, {column}, score)));
    return isZero(ir::apply(Arithmetic::And, {ir::min(decision, tie), indexValue(1)}));
  };
  return selectFirst(makeAxes({shape[0]}), 0, shape[0], before);
}

Compute defineStartsRun(Call& call) {
  const Value& x = call[0];
  checkRank(x, 2, "rows");
  const Exprs axes = makeAxes(x->type.shape);
  const Scalar own = load(x, axes);
  const Scalar previous = load(x, {sym::max(axes[0] - 1, 0), axes[1]});
  const Scalar differs =
      ir::reduce(Arithmetic::Or, {axes[1]}, either(sortsBelow(own, previous), sortsBelow(previous, own)));
  return {{axes[0]}, either(isZero(indexValue(axes[0])), differs)};
}

}  // namespace

const Op kTopPositions{
    .name = "top_positions",
    .doc =
        "The int64 positions along an axis of the `count` smallest or largest elements, the most extreme "
        "first.",
    .operands = {"x"},
    .attributes = {{"count", Takes::Size}, {"axis", Takes::Axis, -1}, {"largest", Takes::Flag, true}},
    .traits = Trait::Internal,
    .routine = defineTopPositions};
const Op kSortRows{.name = "sort_rows",
                   .doc = "The int64 positions of a matrix's rows in lexicographic order.",
                   .operands = {"x"},
                   .traits = Trait::Internal,
                   .routine = defineSortRows};
const Op kStartsRun{
    .name = "starts_run",
    .doc = "For each row of a matrix, whether it is the first or differs from the one before.",
    .operands = {"x"},
    .traits = Trait::Internal,
    .compute = defineStartsRun};

extern const Family kSorts{"Indexing", {&kTopPositions, &kSortRows, &kStartsRun}};

Value topPositions(Builder& builder, const Value& x, int64_t axis, const Expr& count, bool largest) {
  return builder.add(kTopPositions, {x},
                     {{"axis", axis}, {"count", Exprs{count}}, {"largest", int64_t{largest}}});
}

}  // namespace kiln::ops
