#include "ops/indexing/sort.h"

#include "ops/common/formulas.h"
#include "ops/common/heap.h"
#include "ops/common/operands.h"
#include "ops/common/statements.h"
#include "ops/routine_kinds.h"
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
/// A few of a few are found one by one, with two passes in vectors for each.
constexpr int64_t kMostPicked = 8;
constexpr int64_t kMostPickingSteps = 4096;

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

  /// Each is the lowest of those that come after the one before.
  Statements byPicking(const Key& key) {
    const Expr item = sym::index("item", total_);
    const Scalar own = key(item);
    const Scalar at = indexAs(DType::I32, item);
    const Scalar lastKey = addVariable(routine, own.dtype());
    const Scalar last = addVariable(routine, DType::I32);
    const Scalar nextKey = addVariable(routine, own.dtype());
    const Scalar isLater = either(ir::less(lastKey, own), both(ir::equal(lastKey, own), ir::less(last, at)));
    const auto lowestWhere = [&](const Scalar& condition, const Scalar& value) {
      return ir::reduce(Arithmetic::Min, {item},
                        ir::select(condition, value, identityOf(Arithmetic::Min, value.dtype())));
    };
    const Expr& step = result_[axis_];
    return {assign(lastKey, identityOf(Arithmetic::Max, own.dtype())), assign(last, constant(DType::I32, -1)),
            forEach(step, {assign(nextKey, lowestWhere(isLater, own)),
                           assign(last, lowestWhere(both(isLater, ir::equal(own, nextKey)), at)),
                           assign(lastKey, nextKey), assign(place(step), ir::cast(DType::I64, last))})};
  }

  /// A radix sort, from the lowest digit up, of those keys that may be among the first. Each pass moves keys
  /// and positions to the other of two rows, unless all keys have the same digit.
  Statement byDigits(const Key& key) {
    const Expr item = sym::index("item", total_);
    const DType dtype = key(item).dtype();
    const Shape rows{2, sym::min(total_, count_ * kHeapFraction)};
    const Value keys = addLocal(routine, {dtype, rows});
    const Value order = addLocal(routine, {DType::I64, rows});
    const Scalar own = load(keys, {1, item});
    const Scalar limit = addVariable(routine, dtype);
    const Scalar keptCount = addVariable(routine, DType::I64);
    const Expr next = sym::index("next", total_);
    const Scalar sign = identityOf(Arithmetic::Max, dtype);
    const Statement keep =
        withIndex(next, keptCount,
                  {assign(load(keys, {0, next}), ir::apply(Arithmetic::Xor, {own, sign})),
                   assign(load(order, {0, next}), indexValue(item)),
                   assign(keptCount, keptCount + ir::cast(DType::I64, ir::lessEqual(own, limit)))});
    const Expr kept = sym::index("kept", total_ + 1);
    const Scalar current = addVariable(routine, DType::I64);
    const Expr row = sym::index("row", 2);
    const Expr& step = result_[axis_];
    return block({
        forEach(item, {assign(own, key(item))}),
        findLimit(limit, own, item),
        assign(keptCount, indexValue(0)),
        forEach(item, {keep}),
        withIndex(kept, keptCount, {sortDigits(keys, order, kept, current)}),
        withIndex(row, current, {forEach(step, {assign(place(step), load(order, {row, step}))})}),
    });
  }

  Scalar keyAt(const Key& key, const Scalar& position) const {
    const Expr at = sym::index("at", total_);
    return ir::bind(at, position, key(at));
  }

  Routine routine;

 private:
  /// Bisects for a limit that `count_` keys are within, and not many more unless they are equal.
  Statement findLimit(const Scalar& limit, const Scalar& key, const Expr& item) {
    const DType dtype = key.dtype();
    if (sym::provesAtMost(total_, count_ * 2)) return assign(limit, identityOf(Arithmetic::Min, dtype));
    const Scalar low = addVariable(routine, dtype);
    const Scalar middle = addVariable(routine, dtype);
    const Scalar within = addVariable(routine, DType::I64);
    const Scalar below = addVariable(routine, DType::I64);
    const Scalar halfDifference =
        ir::apply(Arithmetic::ShiftRight, {ir::apply(Arithmetic::Xor, {low, limit}), constant(dtype, 1)});
    const Statements halve{
        assign(middle, both(low, limit) + halfDifference),
        assign(below, ir::reduce(Arithmetic::Add, {item}, ir::cast(DType::I64, ir::lessEqual(key, middle)))),
        ifThen(ir::less(below, indexValue(count_)), {assign(low, middle + 1)},
               {assign(limit, middle), assign(within, below)}),
    };
    const Scalar isLoose =
        both(ir::less(indexValue(count_ + sym::floorDiv(count_, 4)), within), ir::less(low, limit));
    return block({assign(low, ir::reduce(Arithmetic::Min, {item}, key)),
                  assign(limit, ir::reduce(Arithmetic::Max, {item}, key)), assign(within, indexValue(total_)),
                  repeatWhile(isLoose, byteSize(dtype) * 8, halve)});
  }

  /// Sorts the start of the first row as unsigned numbers, and leaves in `current` which row has the result.
  Statement sortDigits(const Value& keys, const Value& order, const Expr& length, const Scalar& current) {
    const DType dtype = keys->type.dtype;
    const Expr item = sym::index("item", length);
    const Expr digit = sym::index("digit", int64_t{1} << kDigitBits);
    const Scalar slot = load(addLocal(routine, {DType::I64, {sym::extentOf(digit)}}), {digit});
    const Scalar end = addVariable(routine, DType::I64);
    const Scalar differing = addVariable(routine, dtype);
    const Expr pass = sym::index("pass", byteSize(dtype) * 8 / kDigitBits);
    const Expr target = sym::index("target", total_);
    const Exprs from{sym::index("row", 2), item};
    const Exprs to{1 - from[0], target};
    const auto digitOf = [&](const Scalar& bits) {
      return both(
          ir::apply(Arithmetic::ShiftRight, {ir::cast(DType::I64, bits), indexValue(pass * kDigitBits)}),
          indexValue(sym::extentOf(digit) - 1));
    };
    const auto forEachKey = [&](Statements body) {
      return forEach(item, {withIndex(digit, digitOf(load(keys, from)), std::move(body))});
    };
    const Statement move =
        withIndex(target, slot,
                  {assign(load(keys, to), load(keys, from)), assign(load(order, to), load(order, from)),
                   assign(slot, indexValue(target + 1))});
    const Statement sortOnce = withIndex(
        from[0], current,
        {forEach(digit, {assign(slot, indexValue(0))}), forEachKey({assign(slot, slot + 1)}),
         assign(end, indexValue(0)), forEach(digit, {assign(end, end + slot), assign(slot, end - slot)}),
         forEachKey({move}), assign(current, indexValue(to[0]))});
    const Scalar difference = ir::apply(Arithmetic::Xor, {load(keys, {0, item}), load(keys, {0, 0})});
    return block({assign(current, indexValue(0)),
                  assign(differing, ir::reduce(Arithmetic::Or, {item}, difference)),
                  forEach(pass, {ifThen(negation(isZero(digitOf(differing))), {sortOnce})})});
  }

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

Ranking rankElements(Call& call) {
  const Value& x = call[0];
  const int64_t axis = call.attributes.get<int64_t>("axis");
  const Expr count = sizeAttribute(call, "count");
  const Expr& total = x->type.shape[axis];
  call.requireNonNegative(total - count, "takes {} elements from an axis of size {}", {count, total});
  const Exprs axes = makeAxes(replaced(x->type.shape, axis, count));
  const Expr item = sym::index("item", total);
  const Scalar rising = integerKey(load(x, replaced(axes, axis, item)));
  return {.rows = without(axes, axis),
          .item = item,
          .key = flagAttribute(call, "largest") ? negation(rising) : rising,
          .rank = axes[axis],
          .place = axes};
}

/// The first difference decides. It scores twice its column, and one more if it is in favour of `b`.
Scalar rowComesBefore(const Value& x, const Scalar& a, const Scalar& b) {
  const Shape& shape = x->type.shape;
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
}

Ranking rankRows(Call& call) {
  const Value& x = call[0];
  checkRank(x, 2, "rows");
  const Exprs axes = makeAxes({x->type.shape[0]});
  const Expr item = sym::index("item", x->type.shape[0]);
  Ranking ranking{.item = item, .key = constant(DType::I32, 0), .rank = axes[0], .place = axes};
  if (x->type.shape[1] == 1) {
    ranking.key = integerKey(load(x, {item, 0}));
  } else {
    ranking.before = [=](const Scalar& a, const Scalar& b) { return rowComesBefore(x, a, b); };
  }
  return ranking;
}

Selection::Key keysOf(const Ranking& ranking) {
  return [&](const Expr& position) { return substitute(ranking.key, {{ranking.item, position}}); };
}

Routine defineTopPositions(Call& call) {
  const Ranking ranking = rankElements(call);
  const Value& x = call[0];
  const int64_t axis = call.attributes.get<int64_t>("axis");
  const Expr& count = sym::extentOf(ranking.rank);
  const Expr& total = sym::extentOf(ranking.item);
  const Exprs& axes = ranking.place;
  const bool largest = flagAttribute(call, "largest");
  const Selection::Key key = keysOf(ranking);
  const auto elementAt = [&](const Scalar& position) { return loadAt(x, axes, axis, position); };

  Selection selection(axes, axis, total);
  const auto sort = [&] {
    return bySizes(
        kMostRanked - total, [&] { return selection.byRanks(key); }, [&] { return selection.byDigits(key); });
  };
  const auto pick = [&] { return selection.byHeap(orderByKey(elementAt, largest), key); };
  const Expr sorts = sym::min(count * kHeapFraction - total,
                              sym::max(count * kHeapFractionOfRanked - total, total - kMostRanked - 1));
  if (count == 0) return std::move(selection.routine);
  const bool isFewOfFew =
      sym::provesAtMost(count, kMostPicked) && sym::provesAtMost(count * total, kMostPickingSteps);
  selection.routine.body = isFewOfFew ? selection.byPicking(key) : Statements{bySizes(sorts, sort, pick)};
  return std::move(selection.routine);
}

Routine defineSortRows(Call& call) {
  const Ranking ranking = rankRows(call);
  const Expr& total = sym::extentOf(ranking.item);
  Selection selection(ranking.place, 0, total);
  if (total != 0)
    selection.routine.body = {ranking.before ? selection.byHeap(ranking.before)
                                             : selection.byDigits(keysOf(ranking))};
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

std::optional<RoutineKind> kindOfSort(const Op& op, Call& call) {
  if (&op == &kTopPositions) return rankElements(call);
  if (&op == &kSortRows) return rankRows(call);
  return std::nullopt;
}

Value topPositions(Builder& builder, const Value& x, int64_t axis, const Expr& count, bool largest) {
  return builder.add(kTopPositions, {x},
                     {{"axis", axis}, {"count", Exprs{count}}, {"largest", int64_t{largest}}});
}

}  // namespace kiln::ops
