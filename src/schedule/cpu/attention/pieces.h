#pragma once

#include "schedule/cpu/attention/ranges.h"

// A few rows against many keys, as in a decoding step. The heads alone would be too few tasks, so the keys
// are cut into pieces of a fixed length, which keeps the result the same for any number of threads.
//
//   one launch, for head and piece:       weights = exp(scores - the piece's highest), and their sums
//   the next, for head and row:           the pieces' sums, each times exp(its highest - the highest of all)

namespace kiln::schedule::cpu {

constexpr int64_t kPieceKeys = 128;

/// Adds the first launch, and gives what it leaves for each piece.
ir::Value launchPieces(Plan& plan, const AttentionPlan& attention, const std::string& origin);

/// Stores the results of the band's rows, and marks in `lost` those that are not finite.
void joinPieces(KernelWriter& writer, const AttentionPlan& plan, const Head& head, const AxisRange& band,
                const ir::Value& pieces, loop::Value lost);

}  // namespace kiln::schedule::cpu
