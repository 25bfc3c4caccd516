#include "eval/matrix_tiles.h"

#include <cstring>

namespace kiln::eval {
namespace {

using FourDoubles = double __attribute__((vector_size(32)));
constexpr int64_t kVectorsInRow = kTileColumns / 4;

[[gnu::always_inline]] inline TileSums multiplyWithVectors(const double* left, const double* right,
                                                           int64_t depth) {
  std::array<FourDoubles, kTileRows * kVectorsInRow> sums{};
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < kTileRows * kVectorsInRow; ++i) {
      FourDoubles columns;
      std::memcpy(&columns, right + k * kTileColumns + i % kVectorsInRow * 4, sizeof columns);
      sums[i] += left[i / kVectorsInRow * depth + k] * columns;
    }
  }
  TileSums result;
#pragma GCC unroll 8
  for (int64_t i = 0; i < kTileRows * kVectorsInRow; ++i) {
    const FourDoubles sum = sums[i];
    std::memcpy(&result[i / kVectorsInRow][i % kVectorsInRow * 4], &sum, sizeof sum);
  }
  return result;
}

#ifdef __x86_64__
/// Anything wider would bring fused multiply-adds with it.
[[gnu::target("avx")]] TileSums multiplyWithAvx(const double* left, const double* right, int64_t depth) {
  return multiplyWithVectors(left, right, depth);
}
#endif

}  // namespace

TileSums multiplyTile(const double* left, const double* right, int64_t depth) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx")) return multiplyWithAvx(left, right, depth);
#endif
  return multiplyWithVectors(left, right, depth);
}

}  // namespace kiln::eval
