#pragma once

#include <unordered_map>

#include "ops/quantization/packed_weights.h"
#include "schedule/kernel_writer.h"

// Products of one input with packed weights, such as attention's queries, keys and values or the two halves
// of a gated layer, share a launch, and on a CPU prepare its rows once.

namespace kiln::schedule {

bool isPackedProduct(const Group& group);

struct PackedProduct {
  PackedProduct(const Group& whole, const Machine& machine);

  sym::Exprs rowAxes() const { return {group.axes.begin(), group.axes.end() - 1}; }
  const sym::Expr& column() const { return group.axes.back(); }

  Group group;
  ir::Scalar reduction;
  ops::PackedLayout layout;
  /// Whether its rows may be rounded to bytes.
  bool rounds = false;
  /// Its epilogue reads the element at its own place of the product before it, so one task does both.
  bool readsPrevious = false;
  /// Nothing but the next product reads its result, which can therefore stay in that task's cache.
  bool isKept = false;
};

using Bundle = std::vector<PackedProduct>;

/// By the result of the first product, in whose place all of them run.
std::unordered_map<ir::Value, Bundle> findBundles(const Plan& plan, const std::vector<Step>& steps,
                                                  bool fuse);

}  // namespace kiln::schedule
