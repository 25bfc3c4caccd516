// Chooses the teams of a scan. They lie along a row or across rows, whichever reads neighbouring addresses.
// Rows that are short or many get small ones, which across rows are single threads. The others get large
// ones, and are cut into pieces if the GPU would still idle.

#include <algorithm>

#include "schedule/estimate.h"
#include "schedule/gpu/routines/scan_teams.h"

namespace kiln::schedule::gpu {
namespace {

/// Of a chunk, for each member. An odd number keeps the members' elements in different banks.
constexpr int64_t kMostOwnElements = 9;
constexpr int64_t kScanBlockThreads = 256;
/// A team that lies along a row has enough members to read whole sectors.
constexpr int64_t kLeastAlongTeam = 8;
/// With this many threads for each multiprocessor, rows need no large teams, and with twice as many no
/// pieces.
constexpr int64_t kScanningThreads = 512;
/// A second chunk costs less than a second launch.
constexpr int64_t kLeastPieceChunks = 2;
constexpr int64_t kMostPiecesPerMember = 16;

int64_t bytesOf(const ops::Scalars& parts) {
  int64_t bytes = 0;
  for (const ir::Scalar& part : parts) bytes += byteSize(part.dtype());
  return bytes;
}

/// The team is no larger than `largest`, nor than the rows can use.
Chunking chooseChunking(const ops::Scan& scan, bool across, int64_t largest, const Gpu& gpu) {
  const int64_t length = mostOf(sym::extentOf(scan.step));
  const int64_t least = across ? 1 : std::min(kLeastAlongTeam, powerOfTwoFor(length));
  Team team{.size = std::clamp(powerOfTwoFor(divideUp(length, kMostOwnElements)), least, largest),
            .across = across};
  const int64_t sideBySide =
      across ? std::min<int64_t>(loop::kWarpThreads, kScanBlockThreads / team.size) : 1;
  team.perBlock = std::max(kSmallBlockThreads / team.size, sideBySide);
  const int64_t spareBytes = gpu.blockSharedBytes / team.threads() - 2 * bytesOf(scan.totals.identity) - 1;
  const int64_t own =
      std::min({divideUp(length, team.size) | 1, kMostOwnElements, spareBytes / bytesOf(scan.element)});
  return {team, (own - 1) | 1};
}

Pieces cutIntoPieces(Plan& plan, const ops::Scan& scan, const Chunking& chunking) {
  const Team& team = chunking.team;
  const sym::Expr rows = countOf(scan.rows);
  const sym::Expr chunks = sym::ceilDiv(sym::extentOf(scan.step), chunking.length());
  const sym::Expr wanted =
      sym::floorDiv(2 * kScanningThreads * plan.machine.gpu->multiprocessors / team.threads(),
                    sym::max(sym::ceilDiv(rows, team.perBlock), 1));
  const sym::Expr most = sym::max(sym::min(wanted, team.size * kMostPiecesPerMember), 1);
  const sym::Expr each = sym::max(sym::ceilDiv(chunks, most), kLeastPieceChunks);
  Pieces pieces{sym::min(sym::ceilDiv(chunks, each), most), each};
  if (mostOf(pieces.count) <= 1) return {1, chunks};
  for (const ir::Scalar& part : scan.totals.identity)
    pieces.totals.push_back(
        plan.layouts.temporary({part.dtype(), {rows, pieces.count}}, orderEndingIn(2, team.across ? 0 : 1)));
  return pieces;
}

}  // namespace

void launchScan(Plan& plan, const ir::Node& node, const ops::Scan& given) {
  const Gpu& gpu = *plan.machine.gpu;
  const Probes probes = probe(given.element[0], plan.layouts);
  ops::Scan scan = given;
  scan.rows = sortByStride(scan.rows, probes);
  std::ranges::stable_partition(scan.rows, [](const sym::Expr& axis) { return sym::extentOf(axis) == 1; });
  const sym::Expr rows = countOf(scan.rows);
  const sym::Expr& length = sym::extentOf(scan.step);
  const bool across =
      rows != 1 && std::ranges::any_of(probes, [&](const Probe& probe) {
        return probe.isAddress && sym::strideOf(probe.index, scan.rows.back()) == sym::Expr(1);
      });

  launchWhere(plan, sym::min(rows, length) - 1, [&] {
    const int64_t sideBySide =
        across ? powerOfTwoFor(std::min<int64_t>(mostOf(rows), loop::kWarpThreads)) : 1;
    const Chunking small = chooseChunking(scan, across, across ? 1 : loop::kWarpThreads, gpu);
    const Chunking large = chooseChunking(scan, across, kScanBlockThreads / sideBySide, gpu);
    const sym::Expr suitsSmall = sym::max(small.team.size * kMostOwnElements - length,
                                          rows - kScanningThreads * gpu.multiprocessors / small.team.size);
    launchWhere(plan, suitsSmall,
                [&] { launchTeams(plan, node, scan, small, {1, sym::ceilDiv(length, small.length())}); });
    launchWhere(plan, -1 - suitsSmall,
                [&] { launchTeams(plan, node, scan, large, cutIntoPieces(plan, scan, large)); });
  });
}

}  // namespace kiln::schedule::gpu
