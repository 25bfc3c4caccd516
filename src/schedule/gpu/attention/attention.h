#pragma once

#include "schedule/kernel_writer.h"

// Attention with an online softmax. A block of threads owns a band of rows, and a piece of the keys. Its
// warps share out the rows, and where those are few, slices of each block of keys as well.
//
//   start to fetch the band's queries, and the first block's keys and values
//   for block in the piece's keys, but for those that are hidden from the whole band:
//     await its keys; barrier; start to fetch its values
//     scores  = queries . keys                                      in the warp's registers
//     weights = exp(scores - the row's highest so far)
//     await its values; barrier; start to fetch the next block's keys
//     sums    = sums * exp(old highest - new) + weights . values
//   go on with the hidden blocks, if one of them could matter       see skipping.h
//   join the slices through shared memory
//   store sums / total weight, or with several pieces a record      see results.h
//
// Pieces are for a few bands and many keys, as in a decoding step. The next launch joins them in a fixed
// order. Their number does not follow that of the keys, so neither do the grids of successive steps.

namespace kiln::schedule::gpu {

/// Whether an attention node has this schedule. Any other must be expanded.
bool hasAttentionSchedule(const ir::Node& node);

void scheduleAttention(Plan& plan, const ir::Node& node);

}  // namespace kiln::schedule::gpu
