#pragma once

#include "schedule/kernel_writer.h"

// What is like attention but is not that operator is recognised by how it indexes: a product, a group that
// works on each row of its result, and a product that sums over those rows. A block takes a band of queries
// through all three, and their scores never leave shared memory. It serves 16-bit attention that rounds its
// scores between the steps, as PyTorch's eager code does, very wide heads, and layers with a norm between.
//
//   for tile in keys:        scores[band][tile] = queries[band] . keys[tile]
//   a team for each query:   weights[query] = the group's function of scores[query]
//   for tile in features:    result[band][tile] = weights[band] . values[:][tile]

namespace kiln::schedule::gpu {

struct Chain {
  Group scores;
  Group weights;
  Group mixture;
};

/// Whether the groups make a chain whose rows fit shared memory. The first two results must be
/// temporaries with no other readers.
bool canFuse(const Plan& plan, const Chain& chain);

void scheduleChain(Plan& plan, const Chain& chain);

}  // namespace kiln::schedule::gpu
