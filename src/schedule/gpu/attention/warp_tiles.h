#pragma once

#include "schedule/gpu/attention/band_tiling.h"
#include "schedule/kernel_writer.h"

namespace kiln::schedule::gpu {

/// A vector for each of a thread's rows.
using ByRow = std::vector<loop::Value>;

/// A warp's two products, on tensor cores or by plain multiply-adds, and the sums of the second.
///
/// A few neighbouring threads share each row. They take turns along it, in runs of keys or of features.
class WarpTiles {
 public:
  /// Without tensor cores, `weights` is shared memory for a band's weights.
  WarpTiles(KernelWriter& writer, const BandTiling& tiling, loop::Value weights);

  int64_t sharers() const { return t_.tensorCores ? 4 : BandTiling::kPlainSharers; }
  int64_t rowCount() const { return t_.warpRows * sharers() / loop::kWarpThreads; }
  int keyCount() const { return static_cast<int>(t_.warpKeys / sharers()); }
  int keyRun() const { return t_.tensorCores ? 2 : 1; }
  const sym::Expr& slice() const { return slice_; }
  /// Which of a row's sharers the thread is.
  const sym::Expr& member() const { return member_; }
  /// Where the thread's rows are in the band, and its keys in the block.
  sym::Expr rowAt(int64_t row) const;
  sym::Expr keyAt(int64_t lane) const { return slice_ * t_.warpKeys + placeAlong(lane, keyRun()); }

  /// The products of the staged queries and keys.
  ByRow multiply(loop::Value queries, loop::Value keys);
  /// Multiplies the sums by `decays`, and readies the weights. A barrier must follow.
  void prepareMix(const ByRow& weights, const ByRow& decays);
  /// Adds the weighted values to the sums.
  void mix(loop::Value values);
  /// Stores the sums of a row, whose first goes to `record`.
  void storeSums(int64_t row, loop::Value record);

 private:
  int featureCount() const { return static_cast<int>(t_.values.features / sharers()); }
  int featureRun() const { return t_.tensorCores ? 2 : BandTiling::kPlainLanes; }
  sym::Expr placeAlong(int64_t lane, int run) const {
    return (lane / run * sharers() + member_) * run + lane % run;
  }

  /// From and to the order in which one vector holds a whole tile.
  ByRow splitRows(loop::Value tile) const;
  loop::Value joinRows(const ByRow& rows) const;

  loop::Value multiplyPlainly(loop::Value queries, loop::Value keys);
  void mixPlainly(loop::Value values);

  KernelWriter& w_;
  const BandTiling& t_;
  sym::Expr slice_;
  sym::Expr firstRow_;
  sym::Expr member_;
  loop::Value sums_;
  /// A variable with tensor cores, and otherwise the pointer.
  loop::Value weights_;
};

/// The vectors laid end to end.
loop::Value joinLanes(loop::Builder& builder, std::span<const loop::Value> parts);
/// Some neighbouring lanes.
loop::Value takeLanes(loop::Builder& builder, loop::Value vector, int64_t first, int count = 1);

}  // namespace kiln::schedule::gpu
