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
  /// No query's last visible key comes before q - `lag`.
  int64_t lag = 0;
};

std::optional<CausalAttention> matchCausalAttention(const Chain& chain, const Machine& machine);

/// How many keys the band of `rows` queries from `start` must read. That is all of them if one that it is
/// denied could still reach it: through a NaN, an infinite value, or a score that outweighs the mask.
/// `slices` are the chain's stages for that band, and those before the scores must have been written.
sym::Expr countKeysToRead(KernelWriter& writer, const CausalAttention& causal, std::span<const Group> slices,
                          const sym::Expr& start, const sym::Expr& rows);

}  // namespace kiln::schedule::cpu
