#pragma once

#include "schedule/kernel_writer.h"

// Attention is recognised by how it indexes: a product, a group that works on each row of its result, and a
// product that sums over those rows. A block takes a band of queries through all three, and their scores
// never leave shared memory.
//
//   for tile in keys:        scores[band][tile] = queries[band] . keys[tile]
//   a team for each query:   weights[query] = the group's function of scores[query]
//   for tile in features:    result[band][tile] = weights[band] . values[:][tile]

namespace kiln::schedule::gpu {

struct Attention {
  Group scores;
  Group weights;
  Group mixture;
};

/// Whether the groups make an attention whose rows fit shared memory. The first two results must be
/// temporaries with no other readers.
bool canFuse(const Plan& plan, const Attention& attention);

void scheduleAttention(Plan& plan, const Attention& attention);

}  // namespace kiln::schedule::gpu
