#pragma once

#include <array>
#include <cstdint>

namespace kiln::eval {

constexpr int64_t kTileRows = 4;
constexpr int64_t kTileColumns = 8;
using TileSums = std::array<std::array<double, kTileColumns>, kTileRows>;

/// `left` is [kTileRows, depth] and `right` is [depth, kTileColumns]. Each product is rounded, and each sum
/// is formed in order, so the width of the vectors changes no bit.
TileSums multiplyTile(const double* left, const double* right, int64_t depth);

}  // namespace kiln::eval
