#include "schedule/gpu/attention/band_cost.h"

#include <algorithm>
#include <cmath>

#include "schedule/estimate.h"
#include "schedule/gpu/tiling.h"

// The rates and latencies follow those of products, in tiling_cost.cpp. They are not fitted to attention.

namespace kiln::schedule::gpu {
namespace {

struct BandCost {
  static constexpr int64_t kRegisterFile = 64 << 10;
  static constexpr double kIssuingWarps = 4;
  /// Per cycle and multiprocessor: the instructions of threads, and bytes from shared memory and from the
  /// level 2 cache.
  static constexpr double kInstructions = 120;
  static constexpr double kSharedBytes = 128;
  static constexpr double kFetchedBytes = 30;
  static constexpr double kTensorShare = 0.6;
  static constexpr double kInstructionsPerScore = 8;
  static constexpr double kInstructionsPerSum = 6;
  // In cycles.
  static constexpr double kFetch = 700;
  static constexpr double kBarriers = 200;
  static constexpr double kOtherLaunch = 2500;

  const BandTiling& t;
  const Gpu& gpu;

  static double number(int64_t value) { return static_cast<double>(value); }
  double warps() const { return number(t.down * t.slices); }

  int64_t fittingBlocks() const {
    const int64_t held = t.warpRows * (t.values.features + t.warpKeys) / loop::kWarpThreads;
    const int64_t registers = std::min<int64_t>(64 + 5 * held / 4, 255);
    return std::max<int64_t>(
        std::min(gpu.multiprocessorSharedBytes / (t.sharedBytes() + kReservedSharedBytes),
                 kRegisterFile / (registers * t.threads())),
        1);
  }

  /// The time for which one block of keys occupies a multiprocessor that holds `together` bands.
  double step(double together) const {
    const double scores = number(t.bandRows() * t.blockKeys());
    const double terms = scores * number(t.keys.features + t.values.features);
    const double fetched = number(t.keys.bytesOf(t.blockKeys()) + t.values.bytesOf(t.blockKeys()));
    const double read = number(t.slices * t.queries.bytesOf(t.bandRows())) + number(t.down) * fetched;
    double instructions =
        scores * kInstructionsPerScore + number(t.slices * t.bandRows() * t.values.features);
    double multiplying = 0;
    double reading = (read + fetched) / kSharedBytes;
    if (t.tensorCores) {
      multiplying = terms * number(byteSize(t.keys.dtype)) / (2 * gpu.tensorRate * kTensorShare);
      // Each float32 factor is rounded as it is read.
      if (t.keys.dtype == DType::F32) instructions += read / 4;
    } else {
      const double loads = terms / BandTiling::kPlainLanes *
                           (4 / number(t.warpRows) + BandTiling::kPlainSharers / number(t.warpKeys));
      instructions += terms + loads;
      reading = (loads * 8 + fetched) / kSharedBytes;
    }
    const double busy =
        std::hypot(multiplying + instructions / kInstructions, reading, fetched / kFetchedBytes);
    return busy * stalls(together);
  }

  double stalls(double together) const {
    return std::max(kIssuingWarps / (warps() * together), 1.0) * (1 + 2 / (warps() * together));
  }

  double ending(double together) const {
    return number(t.slices * t.bandRows() * t.values.features) * kInstructionsPerSum / kInstructions *
           stalls(together);
  }
};

}  // namespace

double estimateBandCycles(const AttentionProblem& p, const BandTiling& t, const BandSizes& sizes,
                          const Gpu& gpu) {
  const BandCost cost{t, gpu};
  const int64_t bands = sizes.heads * divideUp(sizes.rows, t.bandRows());
  const int64_t pieces = piecesFor(t, bands, sizes.keys, gpu).offset();
  const int64_t blocks = divideUp(sizes.keys, t.blockKeys());
  const bool skips = p.op.hasWindow() && skipsAt(p, t, sizes.rows / p.group, sizes.keys) == 1;
  const int64_t steps =
      skips ? std::min(blocks, divideUp(sizes.keys + t.bandRows() / p.group, 2 * t.blockKeys()))
            : divideUp(blocks, pieces);
  const int64_t turns = divideUp(bands * std::min(pieces, blocks), gpu.multiprocessors);
  const double together = BandCost::number(std::min(turns, cost.fittingBlocks()));

  const double work = cost.step(together) + BandCost::kBarriers / together;
  // Each later block's keys and values are fetched one after the other, behind the work on the one before.
  const double later = std::max(work, 2 * BandCost::kFetch / together);
  const double band =
      BandCost::kFetch / together + work + BandCost::number(steps - 1) * later + cost.ending(together);
  return BandCost::number(turns) * band + (pieces > 1 || skips ? BandCost::kOtherLaunch : 0);
}

}  // namespace kiln::schedule::gpu
