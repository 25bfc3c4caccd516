#include "schedule/gpu/attention/band_tiling.h"

#include <fmt/format.h>

#include <algorithm>

#include "schedule/estimate.h"
#include "schedule/gpu/attention/band_cost.h"

namespace kiln::schedule::gpu {
namespace {

constexpr int64_t kMostBandWarps = 8;
/// A taller band would be alone on its multiprocessor, which would then idle at each barrier.
constexpr int64_t kTallestBand = 128;
/// A thread's copies of a block are unrolled.
constexpr int64_t kMostBlockCopies = 16;
/// With more sums and scores than these, a thread would spill registers.
constexpr int64_t kMostHeldOnTensorCores = 160;
constexpr int64_t kMostHeldPlainly = 128;
/// For the warps to agree on skipping.
constexpr int64_t kSpareSharedBytes = 2 * kCacheLineBytes;
constexpr int64_t kMostKeyPieces = 64;
constexpr int64_t kMostUnsharedBlocks = 3;
/// Up to these lengths, finding the bounds costs about what skipping saves.
constexpr int64_t kLongestUnskippedOnTensorCores = 512;
constexpr int64_t kLongestUnskippedPlainly = 128;
/// The bounds count keys in float32.
constexpr int64_t kLongestSkipped = 1 << 24;

/// The type in which tensor cores take all factors, if they keep the precision.
std::optional<DType> factorTypeOf(const ops::Attention& op, const Machine& machine) {
  if (machine.gpu->tensorRate == 0) return std::nullopt;
  const bool mayRound = op.mayRound || machine.gpu->tf32;
  const DType stored = op.keys->type.dtype;
  if (stored != DType::F32 && stored == op.values->type.dtype) {
    const bool roundsQueries = stored == DType::F16 ? mayRound : machine.precision == Precision::Medium;
    if (op.queries->type.dtype == stored || roundsQueries) return stored;
  }
  return mayRound ? std::optional(DType::F32) : std::nullopt;
}

BandTiling onTensorCores(const AttentionProblem& p, DType dtype) {
  const StagedLines keys{dtype, roundUp(p.keyFeatures, loop::WarpTile::kDepthBytes / byteSize(dtype))};
  return {
      .tensorCores = true, .queries = keys, .keys = keys, .values = {dtype, roundUp(p.valueFeatures, 16)}};
}

/// Narrow operands stay so until a thread has read them.
BandTiling onPlainCores(const AttentionProblem& p) {
  const DType keys = p.op.keys->type.dtype;
  const int64_t features = roundUp(p.keyFeatures, 2 * loop::kWideAccessBytes / byteSize(keys));
  return {.queries = {DType::F32, features},
          .keys = {keys, features},
          .values = {p.op.values->type.dtype,
                     roundUp(p.valueFeatures, BandTiling::kPlainSharers * BandTiling::kPlainLanes)}};
}

bool fitsBlock(const AttentionProblem& p, const BandTiling& t, const Gpu& gpu) {
  const auto copies = [&](const StagedLines& lines) {
    return t.blockKeys() * lines.features / lines.lanes();
  };
  const bool readsByRow = (p.op.mask || p.op.bias) && maskRowsOf(p.op).back() != 1;
  const int64_t held =
      t.warpRows * (t.values.features + t.warpKeys * (readsByRow ? 2 : 1)) / loop::kWarpThreads;
  return held <= (t.tensorCores ? kMostHeldOnTensorCores : kMostHeldPlainly) &&
         std::max(copies(t.keys), copies(t.values)) <= kMostBlockCopies * t.threads() &&
         t.threads() <= gpu.blockThreads && t.sharedBytes() + kSpareSharedBytes <= gpu.blockSharedBytes;
}

std::vector<BandTiling> fittingTilings(const AttentionProblem& p, BandTiling t, const Gpu& gpu) {
  std::vector<BandTiling> found;
  for (t.warpRows = t.tensorCores ? 16 : 4; t.warpRows <= 32; t.warpRows *= 2) {
    for (t.warpKeys = t.tensorCores ? 16 : 8; t.warpKeys <= 64; t.warpKeys *= 2) {
      for (t.down = 1; t.down <= kMostBandWarps && t.bandRows() <= kTallestBand; t.down *= 2) {
        for (t.slices = 1; t.down * t.slices <= kMostBandWarps; t.slices *= 2) {
          if (fitsBlock(p, t, gpu)) found.push_back(t);
        }
      }
    }
  }
  return found;
}

/// Two blocks on each multiprocessor let one compute while the other waits.
int64_t wantedBlocks(const Gpu& gpu) { return 2 * gpu.multiprocessors; }

int64_t mostPiecesOf(const AttentionProblem& p, const BandTiling& t, const BandSizes& sizes, const Gpu& gpu) {
  const bool isFixed = sizes.mostPieces == 0;
  const int64_t bands = sizes.heads * (p.rows.isConstant() ? divideUp(sizes.rows, t.bandRows()) : 1);
  const int64_t blocks = p.op.keyCount().isConstant() ? divideUp(sizes.keys, t.blockKeys()) : kMostKeyPieces;
  if (blocks <= kMostUnsharedBlocks) return 1;
  return std::min({wantedBlocks(gpu) / bands, blocks, isFixed ? kMostKeyPieces : sizes.mostPieces});
}

}  // namespace

int64_t BandTiling::sharedBytes() const {
  const int64_t weights = tensorCores ? 0 : bandRows() * weightsPitch();
  return std::max(queries.bytesOf(bandRows()) + keys.bytesOf(blockKeys()) + values.bytesOf(blockKeys()) +
                      weights * byteSize(DType::F32),
                  slices * bandRows() * recordPitch() * byteSize(DType::F32));
}

std::string BandTiling::name() const {
  return fmt::format("{}x{} of {}x{}{}", bandRows(), blockKeys(), warpRows, warpKeys,
                     mostPieces > 1 ? " in pieces" : "");
}

std::vector<BandTiling> rankBandTilings(const AttentionProblem& p, const BandSizes& sizes,
                                        const Machine& machine) {
  const Gpu& gpu = *machine.gpu;
  std::vector<BandTiling> fitting;
  if (const auto dtype = factorTypeOf(p.op, machine))
    fitting = fittingTilings(p, onTensorCores(p, *dtype), gpu);
  if (fitting.empty()) fitting = fittingTilings(p, onPlainCores(p), gpu);
  std::vector<std::pair<double, BandTiling>> ranked;
  for (BandTiling& tiling : fitting) {
    ranked.emplace_back(estimateBandCycles(p, tiling, sizes, gpu), tiling);
    tiling.mostPieces = mostPiecesOf(p, tiling, sizes, gpu);
    if (tiling.mostPieces > 1) ranked.emplace_back(estimateBandCycles(p, tiling, sizes, gpu), tiling);
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  std::vector<BandTiling> tilings;
  for (const auto& [cycles, tiling] : ranked) tilings.push_back(tiling);
  return tilings;
}

sym::Expr piecesFor(const BandTiling& t, const sym::Expr& bands, const sym::Expr& keys, const Gpu& gpu) {
  if (t.mostPieces == 1) return 1;
  const sym::Expr filling = sym::min(sym::floorDiv(wantedBlocks(gpu), bands), t.mostPieces);
  return sym::max(filling * flagOf(keys - kMostUnsharedBlocks * t.blockKeys()), 1);
}

sym::Expr skipsAt(const AttentionProblem& p, const BandTiling& t, const sym::Expr& queries,
                  const sym::Expr& keys) {
  const ops::Attention& op = p.op;
  const bool hasMasks = op.mask || op.bias;
  // To bound one that no heads share would take as long as the blocks do that it hides.
  const ir::Shape rows = maskRowsOf(op);
  const bool isUnshared = rows.back() != 1 && rows.rbegin()[1] != 1;
  if ((!hasMasks && !op.hasWindow()) || isUnshared || !(op.hidden <= 0) || t.mostPieces > 1) return 0;
  // Masks may well hide nothing.
  const int64_t longest =
      (t.tensorCores ? kLongestUnskippedOnTensorCores : kLongestUnskippedPlainly) * (op.hasWindow() ? 1 : 2);
  return flagOf(sym::min(sym::min(queries, keys) - longest, kLongestSkipped - keys));
}

ir::Shape maskRowsOf(const ops::Attention& attention) {
  ir::Shape rows = attention.scoreShape();
  rows.pop_back();
  for (size_t back = 0; back < rows.size(); ++back) {
    const auto changes = [&](const ir::Value& x) {
      return x && back + 1 < x->type.shape.size() && x->type.shape.rbegin()[back + 1] != 1;
    };
    if (!changes(attention.mask) && !changes(attention.bias)) rows.rbegin()[back] = 1;
  }
  return rows;
}

}  // namespace kiln::schedule::gpu
