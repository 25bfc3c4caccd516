#include "schedule/gpu/routines/merge.h"

namespace kiln::schedule::gpu {
namespace {

using ir::Arithmetic;
using loop::Value;

/// A binary search in one of the other runs. Its numbers have the dtype of the stored positions.
struct Search {
  /// The slot before the run's first.
  Value base;
  Value length;
  Value isEarlier;
  /// A variable: how many of the run's items are known to come first.
  Value found;
};

/// May be negative for a run that does not exist.
sym::Expr lengthOf(const Runs& runs, const sym::Expr& run) {
  return sym::min(runs.elements - run * runs.span, runs.kept);
}

/// Whether the run has at least `number` items, and the last of those comes before `item`.
Value comesFirst(KernelWriter& w, const ops::Ranking& ranking, const Runs& runs, const Search& search,
                 Value number, const Item& item) {
  const Value exists = w.apply(Arithmetic::LessEqual, {number, search.length});
  const Value slot = w.add(search.base, number);
  if (!ranking.before) {
    const Value key = w.gather(runs.items.keys, slot, exists);
    const Value winsTie = w.both(search.isEarlier, w.apply(Arithmetic::Equal, {key, item.key}));
    return w.both(exists, w.apply(Arithmetic::Or, {w.less(key, item.key), winsTie}));
  }
  Emitter point(w);
  const ops::Scalars stored = standIns(point, {w.gather(runs.items.positions, slot, exists), item.position});
  const auto positionOf = [&](size_t i) {
    return ir::cast(DType::I64, stored[i]) + ir::indexValue(runs.start);
  };
  return w.both(exists, point.emit(ranking.before(positionOf(0), positionOf(1))));
}

}  // namespace

Item Items::load(KernelWriter& writer, const sym::Expr& slot) const {
  return {writer.load(keys, slot), writer.load(positions, slot)};
}

void Items::store(KernelWriter& writer, const sym::Expr& slot, const Item& item) const {
  writer.store(keys, slot, item.key);
  writer.store(positions, slot, writer.cast(positions.type.dtype, item.position));
}

void mergeItem(KernelWriter& writer, const ops::Ranking& ranking, const Runs& runs, int64_t ways,
               const sym::Expr& run, const sym::Expr& index, const sym::Expr& count,
               const std::function<void(const sym::Expr&, const Item&)>& put) {
  KernelWriter& w = writer;
  const auto number = [&](const sym::Expr& value) {
    return w.cast(runs.items.positions.type.dtype, w.index(value));
  };
  w.branch(w.allNonNegative({lengthOf(runs, run) - 1 - index}), [&] {
    const Item item = runs.items.load(w, run * runs.pitch + index);
    const sym::Expr own = sym::mod(run, ways);
    std::vector<Search> searches;
    for (int64_t i = 0; i + 1 < ways; ++i) {
      const sym::Expr skip = sym::max(sym::min(i + 1 - own, 1), 0);
      const sym::Expr other = w.let("other", run - own + i + skip, mostOf(run) + ways);
      searches.push_back({number(other * runs.pitch - 1), number(lengthOf(runs, other)),
                          w.less(number(i), number(own)), w.variable(number(0))});
    }
    // The searches take their steps together, so that their loads overlap.
    w.repeat("bit", runs.pitchBits, [&](const sym::Expr& bit) {
      const Value step = w.apply(Arithmetic::ShiftLeft, {number(1), number(runs.pitchBits - 1 - bit)});
      for (const Search& search : searches) {
        const Value found = w.read(search.found);
        const Value further = w.add(found, step);
        w.write(search.found, w.select(comesFirst(w, ranking, runs, search, further, item), further, found));
      }
    });
    Value place = number(index);
    for (const Search& search : searches) place = w.add(place, w.read(search.found));
    w.branch(w.less(place, number(count)),
             [&] { put(w.let("place", w.cast(DType::I64, place), count), item); });
  });
}

}  // namespace kiln::schedule::gpu
