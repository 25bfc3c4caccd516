#pragma once

#include "schedule/cpu/chain.h"

namespace kiln::schedule::cpu {

/// Attention under a constant mask that hides from query q every key after q + `lead`. A band of queries need
/// not look at the keys that all of them are denied.
struct CausalAttention {
  /// The stage that computes the scores. The softmax and the product with the values follow it.
  size_t scores = 0;
  /// The axis over the keys in each of the three.
  std::array<sym::Expr, 3> keyAxes;
  int64_t lead = 0;
};

std::optional<CausalAttention> matchCausalAttention(const Chain& chain, const Machine& machine);

}  // namespace kiln::schedule::cpu
