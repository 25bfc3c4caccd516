#include "ops/indexing/sort.h"

#include "ops/common/formulas.h"
#include "ops/common/heap.h"
#include "ops/common/operands.h"
#include "ops/common/statements.h"
#include "ops/table.h"
#include "sym/bounds.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

/// A heap is quickest for the first few of many, up to these fractions.
constexpr int64_t kHeapFraction = 40;
constexpr int64_t kHeapFractionOfRanked = 16;
/// Up to this many, comparing all pairs in vectors is quicker than sorting by digits.
constexpr int64_t kMostRanked = 64;
/// How many candidates are looked at together, to see whether any of them belongs in the heap.
constexpr int64_t kScreenedAtOnce = 64;
constexpr int64_t kDigitBits = 8;

/// A signed integer that sorts as `x` does. NaN is greater than every number, and both zeros are alike.
Scalar integerKey(const Scalar& x) {
  const bool isLong = byteSize(x.dtype()) == 8;
  const DType dtype = isLong ? DType::I64 : DType::I32;
  const Scalar highest = integerConstant(dtype, isLong ? INT64_MAX : INT32_MAX);
  if (x.dtype() == DType::U32 || x.dtype() == DType::U64)
    return ir::apply(Arithmetic::Xor, {ir::bitcast(dtype, x), negation(highest)});
  if (!isFloat(x.dtype())) return ir::cast(dtype, x);
  const Scalar wide = ir::cast(isLong ? DType::F64 : DType::F32, x);
  const Scalar bits = ir::bitcast(dtype, wide);
  const Scalar size = both(bits, highest);
  return ir::select(ir::equal(wide, wide), ir::select(ir::equal(bits, size), size, -size), highest);
}

/// Ways to fill `result` along `axis` with the first positions out of `total`.
class Selection {
 public:
  /// An integer for each position. The lowest comes first, and of equal ones the earliest.
  using Key = std::function<Scalar(const Expr&)>;

  Selection(const Exprs& result, size_t axis, const Expr& total)
      : routine{.axes = without(result, axis)},
        result_(result),
        axis_(axis),
        total_(total),
        count_(sym::extentOf(result[axis])),
        positions_(addOutput(routine, Type{DType::I64, sym::extentsOf(result)})) {}

  /// In O(total log count) steps: a heap holds the best so far, with the worst of them on top. With a `key`
  /// that agrees with the order, it skips the stretches that hold nothing better.
  Statement byHeap(const Heap::Order& before, const Key& key = {}) {
    const Heap best(routine, count_, [&](const Scalar& a, const Scalar& b) { return before(b, a); });
    const Expr later = (total_ - count_) * sym::min(count_, 1);
    const Expr stretch = sym::index("stretch", sym::ceilDiv(later, kScreenedAtOnce));
    const Expr length = sym::min(later - stretch * kScreenedAtOnce, kScreenedAtOnce);
    const Expr first = count_ + stretch * kScreenedAtOnce;
    const Expr within = sym::index("within", length);
    const Scalar candidate = indexValue(first + within);
    Statement offer = forEach(within, {ifThen(before(candidate, best.top()), {best.replaceTop(candidate)})});
    if (key) {
      const Expr other = sym::index("other", length);
      const Scalar lowest = ir::reduce(Arithmetic::Min, {other}, key(first + other));
      offer = ifThen(ir::less(lowest, keyAt(key, best.top())), {offer});
    }
    const Expr& step = result_[axis_];
    return block({
        best.clear(),
        forEach(step, {best.append(indexValue(step))}),
        best.arrange(),
        forEach(stretch, {offer}),
        forEach(step, {assign(place(count_ - 1 - step), best.top()), best.removeTop()}),
    });
  }

  /// An element's place is the number of those that come before it.
  Statement byRanks(const Key& key) {
    const Expr item = sym::index("item", total_);
    const Expr other = sym::index("other", total_);
    const Value keys = addLocal(routine, {key(item).dtype(), {sym::min(total_, kMostRanked)}});
    const Scalar own = load(keys, {item});
    const Scalar theirs = load(keys, {other});
    const Scalar isEarlier = ir::less(indexAs(DType::I32, other), indexAs(DType::I32, item));
    const Scalar precedes = either(ir::less(theirs, own), both(ir::equal(theirs, own), isEarlier));
    const Expr rank = sym::index("rank", total_);
    const Statement write =
        ifThen(ir::less(indexValue(rank), indexValue(count_)), {assign(place(rank), indexValue(item))});
    const Scalar preceding = ir::reduce(Arithmetic::Add, {other}, ir::cast(DType::I32, precedes));
    return block({forEach(item, {assign(own, key(item))}),
                  forEach(item, {withIndex(rank, ir::cast(DType::I64, preceding), {write})})});
  }

  /// A radix sort, from the lowest digit up. Each pass moves keys and positions to the other of two rows.
  Statement byDigits(const Key& key) {
    const Expr item = sym::index("item", total_);
    const DType dtype = key(item).dtype();
    const Shape rows{2, sym::min(total_, count_ * kHeapFraction)};
    const Value keys = addLocal(routine, {dtype, rows});
    const Value order = addLocal(routine, {DType::I64, rows});
    const Expr digit = sym::index("digit", int64_t{1} << kDigitBits);
    const Scalar slot = load(addLocal(routine, {DType::I64, {sym::extentOf(digit)}}), {digit});
    const Scalar end = addVariable(routine, DType::I64);
    const Expr pass = sym::index("pass", byteSize(dtype) * 8 / kDigitBits);
    const Expr target = sym::index("target", total_);
    const Exprs from{sym::mod(pass, 2), item};
    const Exprs to{1 - from[0], target};
    const Scalar shifted = ir::apply(Arithmetic::ShiftRight,
                                     {ir::cast(DType::I64, load(keys, from)), indexValue(pass * kDigitBits)});
    const auto forEachKey = [&](Statements body) {
      return forEach(
          item, {withIndex(digit, both(shifted, indexValue(sym::extentOf(digit) - 1)), std::move(body))});
    };
    const Statement move =
        withIndex(target, slot,
                  {assign(load(keys, to), load(keys, from)), assign(load(order, to), load(order, from)),
                   assign(slot, indexValue(target + 1))});
    const Scalar sign = integerConstant(dtype, dtype == DType::I64 ? INT64_MIN : INT32_MIN);
    const Expr& step = result_[axis_];
    return block({
        forEach(item, {assign(load(keys, {0, item}), ir::apply(Arithmetic::Xor, {key(item), sign})),
                       assign(load(order, {0, item}), indexValue(item))}),
        forEach(pass,
                {forEach(digit, {assign(slot, indexValue(0))}), forEachKey({assign(slot, slot + 1)}),
                 assign(end, indexValue(0)),
                 forEach(digit, {assign(end, end + slot), assign(slot, end - slot)}), forEachKey({move})}),
        forEach(step, {assign(place(step), load(order, {0, step}))}),
    });
  }

  Scalar keyAt(const Key& key, const Scalar& position) const {
    const Expr at = sym::index("at", total_);
    return ir::bind(at, position, key(at));
  }

  Routine routine;

 private:
  Scalar place(const Expr& rank) const { return load(positions_, replaced(result_, axis_, rank)); }

  Exprs result_;
  size_t axis_;
  Expr total_;
  Expr count_;
  Value positions_;
};

/// `then` if `slack` >= 0. A way that the sizes rule out is not written.
Statement bySizes(const Expr& slack, const std::function<Statement()>& then,
                  const std::function<Statement()>& otherwise) {
  if (sym::provesNonNegative(slack)) return then();
  if (sym::provesLess(slack, 0)) return otherwise();
  Statements first{then()};
  return ifThen(ir::lessEqual(indexValue(0), indexValue(slack)), std::move(first), {otherwise()});
}

Routine defineTopPositions(Call& call) {
  const Value& x = call[0];
  const int64_t axis = call.attributes.get<int64_t>("axis");
  const Expr count = sizeAttribute(call, "count");
  const Expr& total = x->type.shape[axis];
  call.requireNonNegative(total - count, "takes {} elements from an axis of size {}", {count, total});
  const Exprs axes = makeAxes(replaced(x->type.shape, axis, count));
  const bool largest = flagAttribute(call, "largest");
  const Selection::Key key = [&](const Expr& position) {
    const Scalar rising = integerKey(load(x, replaced(axes, axis, position)));
    return largest ? negation(rising) : rising;
  };
  const auto elementAt = [&](const Scalar& position) { return loadAt(x, axes, axis, position); };

  Selection selection(axes, axis, total);
  const auto sort = [&] {
    return bySizes(
        kMostRanked - total, [&] { return selection.byRanks(key); }, [&] { return selection.byDigits(key); });
  };
  const auto pick = [&] { return selection.byHeap(orderByKey(elementAt, largest), key); };
  const Expr sorts = sym::min(count * kHeapFraction - total,
                              sym::max(count * kHeapFractionOfRanked - total, total - kMostRanked - 1));
  if (count != 0) selection.routine.body = {bySizes(sorts, sort, pick)};
  return std::move(selection.routine);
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
  Selection selection(makeAxes({shape[0]}), 0, shape[0]);
  if (shape[0] != 0) selection.routine.body = {selection.byHeap(before)};
  return std::move(selection.routine);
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
