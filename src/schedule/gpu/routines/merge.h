#pragma once

#include "schedule/gpu/routines/routines.h"

// Merging sorted runs by ranks. An item's place in the merged run is its place in its own, plus the number of
// items that come before it in each of the others, which a binary search finds. So every item can have a
// thread of its own, and ties go by the order of the runs, which keeps the sort stable.

namespace kiln::schedule::gpu {

struct Item {
  loop::Value key;
  loop::Value position;
};

/// Items in shared or global memory.
struct Items {
  loop::Value keys;
  loop::Value positions;

  Item load(KernelWriter& writer, const sym::Expr& slot) const;
  void store(KernelWriter& writer, const sym::Expr& slot, const Item& item) const;
};

/// The sorted runs of a stretch of one row. Each holds the first items out of `span` neighbouring positions.
struct Runs {
  Items items;
  /// The stretch's first position, from which the stored ones count, and its length.
  sym::Expr start;
  sym::Expr elements;
  sym::Expr span;
  /// The slots from one run to the next, and how many of them a full run fills.
  sym::Expr pitch;
  sym::Expr kept;
  /// No fewer than the bits in `pitch`.
  sym::Expr pitchBits;
};

/// Merges each group of `ways` runs into one, as far as item `index` of `run` goes. If that item exists and
/// gets one of the first `count` places, `put` stores it.
void mergeItem(KernelWriter& writer, const ops::Ranking& ranking, const Runs& runs, int64_t ways,
               const sym::Expr& run, const sym::Expr& index, const sym::Expr& count,
               const std::function<void(const sym::Expr& place, const Item&)>& put);

}  // namespace kiln::schedule::gpu
