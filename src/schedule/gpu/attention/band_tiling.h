#pragma once

#include <vector>

#include "loop/kernel.h"
#include "schedule/attention/problem.h"
#include "schedule/machine.h"

namespace kiln::schedule::gpu {

/// Lines of features in shared memory.
struct StagedLines {
  DType dtype = DType::F32;
  /// Filled up with zeros to what the warps take at a time.
  int64_t features = 0;

  /// The elements of one wide access.
  int64_t lanes() const { return loop::kWideAccessBytes / byteSize(dtype); }
  /// The padding keeps neighbouring lines in different banks.
  int64_t pitch() const { return features + lanes(); }
  int64_t bytesOf(int64_t lines) const { return lines * pitch() * byteSize(dtype); }
};

/// How attention is cut up.
struct BandTiling {
  /// Without tensor cores, this many threads share a row, and each reads this many terms at a time.
  static constexpr int64_t kPlainSharers = 8;
  static constexpr int kPlainLanes = 4;

  bool tensorCores = false;
  StagedLines queries;
  StagedLines keys;
  StagedLines values;
  /// The scores of one warp.
  int64_t warpRows = 0;
  int64_t warpKeys = 0;
  /// The warps of a block: along the rows, and along the keys.
  int64_t down = 1;
  int64_t slices = 1;
  /// The most blocks that share the keys of a band.
  int64_t mostPieces = 1;

  int64_t bandRows() const { return warpRows * down; }
  int64_t blockKeys() const { return warpKeys * slices; }
  int64_t threads() const { return down * slices * loop::kWarpThreads; }
  /// Without tensor cores, the weights pass through shared memory.
  int64_t weightsPitch() const { return blockKeys() + 8; }
  /// At the end, each slice leaves a record of each row there.
  int64_t recordPitch() const { return values.features + 8; }
  int64_t sharedBytes() const;

  /// Tuning records store this.
  std::string name() const;
};

/// The sizes that a tiling is chosen for.
struct BandSizes {
  int64_t heads = 1;
  int64_t rows = 1;
  int64_t keys = 1;
  /// Other sizes come too, so that up to this many pieces may serve. It is 0 if these are the only ones.
  int64_t mostPieces = 0;
};

/// The tilings that fit the GPU, the cost model's favourite first.
std::vector<BandTiling> rankBandTilings(const AttentionProblem& problem, const BandSizes& sizes,
                                        const Machine& machine);

/// 1 for a positive number, and otherwise 0.
inline sym::Expr flagOf(const sym::Expr& number) { return sym::max(sym::min(number, 1), 0); }

/// Enough pieces to fill the GPU, unless the keys are so few that joining them would cost more.
sym::Expr piecesFor(const BandTiling& tiling, const sym::Expr& bands, const sym::Expr& keys, const Gpu& gpu);

/// 1 if hidden blocks are skipped at these lengths, and otherwise 0.
sym::Expr skipsAt(const AttentionProblem& problem, const BandTiling& tiling, const sym::Expr& queries,
                  const sym::Expr& keys);

/// The leading axes of the scores, but with 1 for those along which the mask and the bias do not change.
ir::Shape maskRowsOf(const ops::Attention& attention);

}  // namespace kiln::schedule::gpu
