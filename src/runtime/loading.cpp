#include "runtime/loading.h"

#include <algorithm>

#include "support/huge_pages.h"

namespace kiln::runtime {
namespace {

/// The checksum is taken in order, so it could not keep up with more.
constexpr int kMostReadingThreads = 8;
constexpr int64_t kLeastPiecesForThreads = 4;

}  // namespace

format::Artifact openArtifact(const std::string& path, bool shareWeights, int threads) {
  using format::Artifact;
  Parallelism parallelism = chooseParallelism(threads);
  if (shareWeights) return Artifact::open(path, Artifact::Weights::Shared);
  return Artifact::open(path, Artifact::Weights::Copied, [&](int64_t count, const auto& read) {
    parallelism.threads =
        count < kLeastPiecesForThreads ? 1 : std::min(parallelism.threads, kMostReadingThreads);
    PoolLease(parallelism).forEachPiece(count, [&](int64_t piece, void* /*scratch*/) { read(piece); });
  });
}

void populate(const Block& block, Parallelism parallelism) {
  const int64_t count = block.size / kHugePageBytes;
  if (count < kLeastPiecesForThreads) return;
  PageSupply pages;
  PoolLease(parallelism).forEachPiece(count, [&](int64_t piece, void* /*scratch*/) {
    pages.populate({(block.start() + piece * kHugePageBytes).address(), size_t{kHugePageBytes}});
  });
}

}  // namespace kiln::runtime
