// A routine that only updates places which it looks up. Updates of one place take effect in their order.
//
// Where each thread has only a few to make, or the GPU is busy anyway, it makes them in turn. Otherwise the
// updates are sorted by their places, which is stable, and each run of them for one place is then
//
//   replaced      by the thread of its last update
//   combined      by a scan, if that is exact however they are grouped
//   or combined   in order, by the thread of its first update

#include <algorithm>

#include "ops/common/formulas.h"
#include "ops/common/statements.h"
#include "schedule/gpu/routines/routines.h"

namespace kiln::schedule::gpu {
namespace {

using ir::Arithmetic;
using ir::Scalar;
using ir::Statement;

/// A thread loads this many updates before it uses any, so that it waits once for all of them.
constexpr int64_t kUpdatesAtOnce = 8;
/// So many take no longer than a sort's launch.
constexpr int64_t kMostTurns = 32;
constexpr int64_t kScatteringThreads = 512;

struct Scatter {
  /// The loops that are indices of the place too. The lookups change along rows, but not along columns.
  sym::Exprs rows;
  sym::Exprs columns;
  /// The other loops, whose updates may meet.
  sym::Exprs turns;
  /// The other indices of the place, and their values.
  sym::Exprs found;
  ops::Scalars lookups;
  Scalar place;
  Scalar update;
  /// Absent if an update replaces what is there.
  std::optional<Arithmetic> op;

  Scalar atTurn(const Scalar& scalar, const sym::Expr& turn) const {
    return substitute(scalar, digitsOf(turns, turn));
  }
  Scalar applied(const Scalar& old, const Scalar& value) const {
    return op ? ir::apply(*op, {old, value}) : value;
  }

  static sym::Substitution digitsOf(const sym::Exprs& axes, const sym::Expr& position) {
    const sym::Exprs digits = sym::unflatten(position, sym::extentsOf(axes));
    sym::Substitution values;
    for (size_t i = 0; i < axes.size(); ++i) values[axes[i]] = digits[i];
    return values;
  }
};

bool readsTensor(const Scalar& root, const ir::Value& tensor) {
  bool reads = false;
  visit(root, [&](const Scalar& node) { reads = reads || node->tensor == tensor; });
  return reads;
}

/// Splits what is stored into the update and the function that takes it.
bool matchUpdate(Scatter& scatter, const Scalar& value) {
  const ir::Value& target = scatter.place->tensor;
  scatter.update = value;
  if (value->kind == ir::ScalarNode::Kind::Apply && value->operands.size() == 2 &&
      readsTensor(value, target)) {
    Scalar old = value->operands[0];
    while (old->kind == ir::ScalarNode::Kind::Bind) old = old->operands[1];
    if (old->tensor != target || old->indices != scatter.place->indices) return false;
    scatter.op = value->op;
    scatter.update = value->operands[1];
  }
  // They are loaded ahead of the stores, and of the other lookups.
  const auto isIndependent = [&](const Scalar& scalar) {
    const std::set<sym::Expr> symbols = freeSymbols(scalar);
    return !readsTensor(scalar, target) && std::ranges::none_of(scatter.found, [&](const sym::Expr& index) {
      return symbols.contains(index);
    });
  };
  return isIndependent(scatter.update) && std::ranges::all_of(scatter.lookups, isIndependent);
}

std::optional<Scatter> matchScatter(const BoundRoutine& routine, const Layouts& layouts) {
  Scatter scatter;
  sym::Exprs loops = routine.axes;
  const ir::Statements* body = &routine.body;
  for (; body->size() == 1 && body->front().kind != Statement::Kind::Store; body = &body->front().body) {
    const Statement& outer = body->front();
    if (outer.kind == Statement::Kind::Bind) {
      scatter.found.push_back(outer.indices[0]);
      scatter.lookups.push_back(outer.value);
    } else if (outer.kind == Statement::Kind::For && !outer.value &&
               !sym::involvesIndex(sym::extentOf(outer.indices[0]))) {
      loops.push_back(outer.indices[0]);
    } else {
      return std::nullopt;
    }
  }
  if (body->size() != 1 || !routine.locals.empty()) return std::nullopt;
  const Statement& store = body->front();
  scatter.place = ir::load(store.target, store.indices);
  if (!matchUpdate(scatter, store.value)) return std::nullopt;

  Probes probes;
  for (const Scalar& lookup : scatter.lookups)
    std::ranges::copy(probe(lookup, layouts), std::back_inserter(probes));
  for (const sym::Expr& axis : loops) {
    const bool changes =
        std::ranges::any_of(probes, [&](const Probe& probe) { return dependsOn(probe.index, axis); });
    (std::ranges::count(store.indices, axis) == 0 ? scatter.turns
     : changes                                    ? scatter.rows
                                                  : scatter.columns)
        .push_back(axis);
  }
  if (!coverOnce(store.indices, ops::joined(ops::joined(scatter.rows, scatter.columns), scatter.found)))
    return std::nullopt;
  return scatter;
}

Scalar addVariable(BoundRoutine& routine, DType dtype) {
  return ir::load(routine.locals.emplace_back(ir::makeValue({dtype, {}})), {});
}

BoundRoutine inTurn(const Scatter& scatter, const Layouts& layouts) {
  BoundRoutine routine{
      .axes = sortByStride(ops::joined(scatter.rows, scatter.columns), probe(scatter.place, layouts))};
  const sym::Expr turns = countOf(scatter.turns);
  const int64_t atOnce = std::min(kUpdatesAtOnce, mostOf(turns));
  const sym::Expr batch = sym::index("batch", sym::ceilDiv(turns, atOnce));
  ir::Statements loads;
  ir::Statements stores;
  for (int64_t i = 0; i < atOnce; ++i) {
    const sym::Expr turn = batch * atOnce + i;
    const auto loaded = [&](const Scalar& scalar) {
      Scalar variable = addVariable(routine, scalar.dtype());
      loads.push_back(ops::assign(variable, scatter.atTurn(scalar, sym::min(turn, turns - 1))));
      return variable;
    };
    Statement store = ops::assign(scatter.place, scatter.applied(scatter.place, loaded(scatter.update)));
    for (size_t axis = scatter.found.size(); axis-- > 0;)
      store = ops::withIndex(scatter.found[axis], loaded(scatter.lookups[axis]), {store});
    stores.push_back(ops::ifThen(ir::less(ir::indexValue(turn), ir::indexValue(turns)), {store}));
  }
  loads.insert(loads.end(), stores.begin(), stores.end());
  routine.body = {ops::forEach(batch, std::move(loads))};
  return routine;
}

/// The updates of each row, in the order of their places.
class SortedUpdates {
 public:
  SortedUpdates(Plan& plan, const ir::Node& node, const Scatter& scatter)
      : scatter_(scatter), turns_(countOf(scatter.turns)), slot_(sym::index("slot", turns_)) {
    const DType dtype = mostOf(countOf(scatter.found)) <= INT32_MAX ? DType::I32 : DType::I64;
    Scalar key = ops::indexAs(dtype, sym::flatten(scatter.found, sym::extentsOf(scatter.found)));
    for (size_t axis = scatter.found.size(); axis-- > 0;) {
      ir::ScalarNode lookup = *ir::bind(scatter.found[axis], scatter.lookups[axis], key);
      lookup.origin = node.origin;
      key = Scalar(std::move(lookup));
    }
    // Any column has the lookups of all, if there is one.
    for (const sym::Expr& axis : scatter.columns) {
      if (freeSymbols(key).contains(axis))
        key = when({sym::extentOf(axis) - 1}, substitute(key, {{axis, 0}}), ir::constant(dtype, 0));
    }
    const sym::Expr item = sym::index("item", turns_);
    const ops::Ranking ranking{scatter.rows, item, scatter.atTurn(key, item), slot_, placeOf(slot_)};
    const ir::Shape shape = sym::extentsOf(ranking.place);
    order_ = plan.layouts.temporary({DType::I64, shape}, rowMajorOrder(shape.size()));
    keys_ = plan.layouts.temporary({dtype, shape}, rowMajorOrder(shape.size()));
    launchSort(plan, node, ranking, order_, keys_);
  }

  const sym::Expr& slot() const { return slot_; }
  sym::Exprs axes() const { return ops::joined(placeOf(slot_), scatter_.columns); }

  /// Whether there is such a slot, and it is for the same place as `slot`.
  Scalar sharesRun(const sym::Expr& other) const {
    const Scalar exists = ops::isWithin(ir::indexValue(other), turns_ - 1);
    return ops::both(exists, ir::equal(ir::load(keys_, placeOf(other)), ir::load(keys_, placeOf(slot_))));
  }

  Scalar updateAt(const sym::Expr& at) const {
    const sym::Expr turn = sym::index("turn", turns_);
    return ir::bind(turn, ir::load(order_, placeOf(at)), scatter_.atTurn(scatter_.update, turn));
  }

  /// What `body` makes of the place that `slot` is for, unless the slot `neighbour` is for it too.
  Statement atEndOfRun(const sym::Expr& neighbour,
                       const std::function<ir::Statements(const Scalar&)>& body) const {
    const sym::Expr key = sym::index("key", countOf(scatter_.found));
    const Scalar place = substitute(scatter_.place, Scatter::digitsOf(scatter_.found, key));
    return ops::ifThen(
        ops::negation(sharesRun(neighbour)),
        {ops::withIndex(key, ir::cast(DType::I64, ir::load(keys_, placeOf(slot_))), body(place))});
  }

 private:
  sym::Exprs placeOf(const sym::Expr& at) const {
    return ops::joined(scatter_.rows, sym::Exprs{at == slot_ ? at : sym::max(sym::min(at, turns_ - 1), 0)});
  }

  const Scatter& scatter_;
  sym::Expr turns_;
  sym::Expr slot_;
  ir::Value order_;
  ir::Value keys_;
};

BoundRoutine replaceByLast(const SortedUpdates& sorted) {
  const auto store = [&](const Scalar& place) {
    return ir::Statements{ops::assign(place, sorted.updateAt(sorted.slot()))};
  };
  return {.axes = sorted.axes(), .body = {sorted.atEndOfRun(sorted.slot() + 1, store)}};
}

BoundRoutine combineInOrder(const Scatter& scatter, const SortedUpdates& sorted) {
  BoundRoutine routine{.axes = sorted.axes()};
  const Scalar total = addVariable(routine, scatter.update.dtype());
  const sym::Expr batch = sym::index("batch", sym::ceilDiv(sym::extentOf(sorted.slot()), kUpdatesAtOnce));
  const sym::Expr first = sorted.slot() + 1 + batch * kUpdatesAtOnce;
  Scalar further = total;
  for (int64_t i = 0; i < kUpdatesAtOnce; ++i)
    further = ir::select(sorted.sharesRun(first + i), scatter.applied(further, sorted.updateAt(first + i)),
                         further);
  Statement rest = ops::forEach(batch, {ops::assign(total, further)});
  rest.value = sorted.sharesRun(first);
  routine.body = {sorted.atEndOfRun(sorted.slot() - 1, [&](const Scalar& place) {
    return ir::Statements{ops::assign(total, scatter.applied(place, sorted.updateAt(sorted.slot()))), rest,
                          ops::assign(place, total)};
  })};
  return routine;
}

bool regroupsExactly(Arithmetic op, DType dtype) {
  using enum Arithmetic;
  return op == Min || op == Max || op == And || op == Or || (!isFloat(dtype) && (op == Add || op == Mul));
}

/// A total also says whether a run starts in its stretch, and then counts only from the last that does.
ops::Scan combineByScan(const Scatter& scatter, const SortedUpdates& sorted) {
  const auto join = [&](const ops::Scalars& a, const ops::Scalars& b) {
    return ops::Scalars{ir::select(b[1], b[0], scatter.applied(a[0], b[0])), ops::either(a[1], b[1])};
  };
  const auto write = [&](const ir::Values&, const Scalar& total) {
    return ir::Statements{sorted.atEndOfRun(sorted.slot() + 1, [&](const Scalar& place) {
      return ir::Statements{ops::assign(place, scatter.applied(place, total))};
    })};
  };
  return {
      .rows = ops::joined(scatter.rows, scatter.columns),
      .step = sorted.slot(),
      .element = {sorted.updateAt(sorted.slot()), ops::negation(sorted.sharesRun(sorted.slot() - 1))},
      .totals = {.identity = {identityOf(*scatter.op, scatter.update.dtype()), ir::constant(DType::Bool, 0)},
                 .of = [](const ops::Scalars& element) { return element; },
                 .join = join,
                 .result = [](const ops::Scalars& total) { return total[0]; }},
      .write = write};
}

void launchSorted(Plan& plan, const ir::Node& node, const Scatter& scatter) {
  const SortedUpdates sorted(plan, node, scatter);
  if (!scatter.op) {
    launchThreads(plan, node, replaceByLast(sorted), "last of each run");
  } else if (regroupsExactly(*scatter.op, scatter.update.dtype())) {
    launchScan(plan, node, combineByScan(scatter, sorted));
  } else {
    launchThreads(plan, node, combineInOrder(scatter, sorted), "each run in order");
  }
}

}  // namespace

bool launchScatter(Plan& plan, const ir::Node& node, const BoundRoutine& routine) {
  const auto scatter = matchScatter(routine, plan.layouts);
  if (!scatter) return false;
  const sym::Expr turns = countOf(scatter->turns);
  const sym::Expr threads = countOf(scatter->rows) * countOf(scatter->columns);
  const sym::Expr isQuick =
      sym::max(kMostTurns - turns, threads - kScatteringThreads * plan.machine.gpu->multiprocessors);
  // The sort checks the lookups even if there is no column to update.
  const sym::Expr suitsTurns = sym::min(isQuick, countOf(scatter->columns) - 1);
  launchWhere(plan, turns - 1, [&] {
    launchWhere(plan, suitsTurns,
                [&] { launchThreads(plan, node, inTurn(*scatter, plan.layouts), "in turn"); });
    launchWhere(plan, -1 - suitsTurns, [&] { launchSorted(plan, node, *scatter); });
  });
  return true;
}

}  // namespace kiln::schedule::gpu
