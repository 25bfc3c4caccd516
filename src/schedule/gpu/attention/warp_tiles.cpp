#include "schedule/gpu/attention/warp_tiles.h"

#include <numeric>

namespace kiln::schedule::gpu {
namespace {

using loop::Value;

/// Where a lane of a row with `lanes` of them lies in the vector of a tile. See loop::WarpTile.
int64_t placeInTile(bool tensorCores, int64_t row, int64_t lane, int64_t lanes) {
  return tensorCores ? row / 2 * 2 * lanes + lane / 2 * 4 + row % 2 * 2 + lane % 2 : row * lanes + lane;
}

}  // namespace

Value joinLanes(loop::Builder& builder, std::span<const Value> parts) {
  Value whole = parts.front();
  for (const Value& part : parts.subspan(1)) {
    std::vector<int64_t> lanes(whole.type.lanes + part.type.lanes);
    std::iota(lanes.begin(), lanes.end(), 0);
    whole = builder.shuffle(whole, part, std::move(lanes));
  }
  return whole;
}

Value takeLanes(loop::Builder& builder, Value vector, int64_t first, int count) {
  std::vector<int64_t> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return builder.shuffle(vector, vector, std::move(lanes));
}

WarpTiles::WarpTiles(KernelWriter& writer, const BandTiling& tiling, Value weights)
    : w_(writer), t_(tiling), weights_(weights) {
  const sym::Exprs digits = sym::unflatten(w_.thread(), sym::Exprs{t_.slices, t_.down, loop::kWarpThreads});
  slice_ = w_.let("slice", digits[0], t_.slices);
  firstRow_ = w_.let("down", digits[1], t_.down) * t_.warpRows;
  member_ = w_.let("member", sym::mod(w_.thread(), sharers()), sharers());
  sums_ = w_.variable(w_.constant({DType::F32, static_cast<int>(rowCount()) * featureCount()}, 0));
}

sym::Expr WarpTiles::rowAt(int64_t row) const {
  return firstRow_ +
         sym::floorDiv(row * loop::kWarpThreads + sym::mod(w_.thread(), loop::kWarpThreads), sharers());
}

ByRow WarpTiles::splitRows(Value tile) const {
  ByRow rows;
  std::vector<int64_t> lanes(tile.type.lanes / rowCount());
  for (int64_t row = 0; row < rowCount(); ++row) {
    for (int64_t lane = 0; lane < std::ssize(lanes); ++lane)
      lanes[lane] = placeInTile(t_.tensorCores, row, lane, std::ssize(lanes));
    rows.push_back(w_.shuffle(tile, tile, lanes));
  }
  return rows;
}

Value WarpTiles::joinRows(const ByRow& rows) const {
  const Value all = joinLanes(w_, rows);
  const int64_t width = rows.front().type.lanes;
  std::vector<int64_t> lanes(all.type.lanes);
  for (int64_t i = 0; i < all.type.lanes; ++i)
    lanes[placeInTile(t_.tensorCores, i / width, i % width, width)] = i;
  return w_.shuffle(all, all, std::move(lanes));
}

ByRow WarpTiles::multiply(Value queries, Value keys) {
  if (!t_.tensorCores) return splitRows(multiplyPlainly(queries, keys));
  const loop::WarpTile tile{t_.warpRows, t_.warpKeys, t_.keys.pitch()};
  const Value products = w_.variable(w_.constant({DType::F32, static_cast<int>(tile.sumsPerThread())}, 0));
  const int64_t depth = loop::WarpTile::kDepthBytes / byteSize(t_.keys.dtype);
  w_.repeatUnrolled("step", t_.keys.features / depth, [&](const sym::Expr& step) {
    w_.warpProduct(products, queries, firstRow_ * tile.pitch + step * depth, keys,
                   slice_ * t_.warpKeys * tile.pitch + step * depth, tile);
  });
  return splitRows(w_.read(products));
}

Value WarpTiles::multiplyPlainly(Value queries, Value keys) {
  constexpr int kLanes = BandTiling::kPlainLanes;
  const Value products = w_.variable(w_.constant({DType::F32, static_cast<int>(rowCount()) * keyCount()}, 0));
  w_.repeat("step", t_.keys.features / kLanes, [&](const sym::Expr& step) {
    std::vector<Value> parts;
    for (int64_t row = 0; row < rowCount(); ++row)
      parts.push_back(w_.load(queries, rowAt(row) * t_.queries.pitch() + step * kLanes, kLanes));
    const Value left = joinLanes(w_, std::exchange(parts, {}));
    for (int64_t key = 0; key < keyCount(); ++key)
      parts.push_back(w_.load(keys, keyAt(key) * t_.keys.pitch() + step * kLanes, kLanes));
    const Value right = w_.cast(DType::F32, joinLanes(w_, parts));
    Value sums = w_.read(products);
    for (int64_t term = 0; term < kLanes; ++term) {
      std::vector<int64_t> ofRows;
      std::vector<int64_t> ofKeys;
      for (int64_t i = 0; i < sums.type.lanes; ++i) {
        ofRows.push_back(i / keyCount() * kLanes + term);
        ofKeys.push_back(i % keyCount() * kLanes + term);
      }
      const Value factors = w_.shuffle(left, left, std::move(ofRows));
      sums = w_.mulAdd(factors, w_.shuffle(right, right, std::move(ofKeys)), sums);
    }
    w_.write(products, sums);
  });
  return w_.read(products);
}

void WarpTiles::prepareMix(const ByRow& weights, const ByRow& decays) {
  ByRow sums = splitRows(w_.read(sums_));
  for (int64_t row = 0; row < rowCount(); ++row) sums[row] = w_.mul(sums[row], decays[row]);
  w_.write(sums_, joinRows(sums));
  if (t_.tensorCores) {
    weights_ = w_.variable(joinRows(weights));
    return;
  }
  for (int64_t row = 0; row < rowCount(); ++row) {
    for (int64_t key = 0; key < keyCount(); ++key)
      w_.store(weights_, rowAt(row) * t_.weightsPitch() + keyAt(key), takeLanes(w_, weights[row], key));
  }
}

void WarpTiles::mix(Value values) {
  const Value own = w_.offset(values, slice_ * t_.warpKeys * t_.values.pitch());
  if (!t_.tensorCores) return mixPlainly(own);
  w_.warpMix(sums_, weights_, own, 0, {t_.warpRows, t_.values.features, t_.values.pitch()});
}

void WarpTiles::mixPlainly(Value values) {
  constexpr int kLanes = BandTiling::kPlainLanes;
  w_.repeat("step", t_.warpKeys / kLanes, [&](const sym::Expr& step) {
    ByRow weights;
    for (int64_t row = 0; row < rowCount(); ++row) {
      weights.push_back(
          w_.load(weights_, rowAt(row) * t_.weightsPitch() + slice_ * t_.warpKeys + step * kLanes, kLanes));
    }
    ByRow sums = splitRows(w_.read(sums_));
    for (int64_t key = 0; key < kLanes; ++key) {
      std::vector<Value> runs;
      for (int64_t lane = 0; lane < featureCount(); lane += kLanes)
        runs.push_back(
            w_.load(values, (step * kLanes + key) * t_.values.pitch() + placeAlong(lane, kLanes), kLanes));
      const Value value = w_.cast(DType::F32, joinLanes(w_, runs));
      for (int64_t row = 0; row < rowCount(); ++row)
        sums[row] = w_.mulAdd(takeLanes(w_, weights[row], key), value, sums[row]);
    }
    w_.write(sums_, joinRows(sums));
  });
}

void WarpTiles::storeSums(int64_t row, Value record) {
  const Value sums = splitRows(w_.read(sums_))[row];
  for (int64_t lane = 0; lane < featureCount(); lane += featureRun())
    w_.store(record, placeAlong(lane, featureRun()), takeLanes(w_, sums, lane, featureRun()));
}

}  // namespace kiln::schedule::gpu
