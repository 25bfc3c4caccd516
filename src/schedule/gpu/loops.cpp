// Any group. A row is a point of the axes that its statistics depend on, and a team of threads owns it.
//
//   for team in the block:
//     for statistic of the row:
//       for vector in the member's share:          reduce it
//       combine the members' parts                 by shuffles, or through shared memory
//     for vector in the member's share:            store the body
//
// Without statistics a team is one thread, and its row one vector.

#include <algorithm>

#include "schedule/estimate.h"
#include "schedule/gpu/schedules.h"
#include "schedule/gpu/team.h"
#include "sym/bounds.h"

namespace kiln::schedule::gpu {
namespace {

/// Elements for each member of a team, unless the GPU has threads to spare.
constexpr int64_t kMemberElements = 16;
constexpr int64_t kBusyThreads = 256;
/// Teams that lie across rows read this much side by side, and combine their parts one after another.
constexpr int64_t kAcrossElements = 32;
constexpr int64_t kLargestAcrossTeam = 32;
constexpr int64_t kShortRow = 8;
/// Each statistic of an across team needs shared memory of its own.
constexpr size_t kMostAcrossStatistics = 3;

constexpr int64_t kPieceTerms = 8192;
constexpr int64_t kMostPieces = 512;

bool isContiguous(const Probe& probe, const sym::Exprs& axes) {
  return std::ranges::any_of(
      axes, [&](const sym::Expr& axis) { return sym::strideOf(probe.index, axis) == sym::Expr(1); });
}

/// Whether more of the reductions' reads are contiguous from row to row than along a row.
bool readsAcross(const Rows& rows, const Probes& probes) {
  int64_t votes = 0;
  for (const Probe& probe : probes) {
    if (probe.reduced.empty()) continue;
    votes += (isContiguous(probe, rows.outer) ? 1 : 0) - (isContiguous(probe, probe.reduced) ? 1 : 0);
  }
  return votes > 0 && rows.statistics.size() <= kMostAcrossStatistics;
}

Team chooseTeam(const Group& group, const Rows& rows, const Probes& probes, const Gpu& gpu) {
  const int64_t count = typical(countOf(rows.outer));
  const int64_t busy = gpu.multiprocessors * kBusyThreads;
  int64_t length = typical(countOf(rows.inner));
  int64_t longest = 0;
  for (const ir::Scalar& node : rows.statistics) {
    length = std::max(length, typical(countOf(node->indices)));
    longest = std::max(longest, sym::rangeOf(countOf(node->indices)).highest);
  }

  Team team{.across = length < kShortRow || readsAcross(rows, probes), .lanes = widestLanes(group)};
  if (team.across) {
    const int64_t largest = length < kShortRow ? 1 : std::min(kLargestAcrossTeam, length / 2);
    while (2 * team.size <= largest && count * team.size < busy * team.lanes) team.size *= 2;
    team.lanes = spareLanes(std::min(team.lanes, team.size > 1 ? 4 : team.lanes), count * team.size, gpu);
    team.perBlock = std::max(kSmallBlockThreads / team.size,
                             std::min(kAcrossElements / team.lanes, kBusyThreads / team.size));
    return team;
  }
  team.lanes = spareLanes(team.lanes, count * length, gpu);
  team.size = powerOfTwoFor(length / kMemberElements);
  // Threads that would idle anyway are ready for the longest row that a symbolic size allows.
  if (countOf(rows.outer).isConstant()) length = std::max(length, longest);
  while (count * team.size < busy && team.size * team.lanes < length) team.size *= 2;
  team.size = std::min<int64_t>(team.size, gpu.blockThreads);
  team.perBlock = std::max<int64_t>(kSmallBlockThreads / team.size, 1);
  return team;
}

}  // namespace

std::string writeLoops(KernelWriter& writer, const Group& group) {
  const Rows rows = Rows::of(group);
  Probes probes = probeGroup(group, writer.layouts());
  std::ranges::stable_partition(probes, [](const Probe& probe) { return !probe.reduced.empty(); });
  Team team = chooseTeam(group, rows, probes, *writer.machine().gpu);
  const Space space = Space::of(rows.outer, probes, team.across ? team.lanes : 1);
  if (team.across) team.lanes = space.lanes;

  const sym::Expr task = writer.startTasks(sym::ceilDiv(space.count(), team.perBlock));
  const sym::Expr thread = writer.startThreads(team.threads());
  const auto [row, valid] = clamp(writer, task * team.perBlock + team.numberOf(thread), space.count());
  writeRow(writer, group, rows, team, {space.at(Emitter(writer), row), valid}, /*awaits=*/true);

  if (rows.statistics.empty() && rows.inner.empty()) return "elementwise " + describeAxes(group);
  return fmt::format("{} {} in teams of {}", rows.inner.empty() ? "reduction" : "rows", describeAxes(group),
                     team.size);
}

std::optional<std::pair<Group, Group>> splitReduction(Plan& plan, const Group& group) {
  const ir::Scalar reduction = soleReduction(group.body);
  const Rows rows = Rows::of(group);
  if (!reduction || rows.statistics.empty()) return std::nullopt;
  const sym::Exprs axes = sortByStride(reduction->indices, probe(reduction, plan.layouts));
  const sym::Expr terms = countOf(axes);
  const int64_t wanted = 4 * plan.machine.gpu->multiprocessors / typical(countOf(rows.outer));
  const int64_t pieces = std::min({typical(terms) / kPieceTerms, wanted, kMostPieces});
  if (pieces < 4) return std::nullopt;

  // A multiple of every vector width, so that pieces start aligned.
  const sym::Expr length = sym::ceilDiv(terms, pieces * loop::kWideAccessBytes) * loop::kWideAccessBytes;
  const sym::Expr piece = sym::index("piece", pieces);
  const sym::Expr term = sym::index("term", length);
  const sym::Exprs digits = sym::unflatten(piece * length + term, sym::extentsOf(axes));
  sym::Substitution values;
  for (size_t i = 0; i < axes.size(); ++i) values[axes[i]] = digits[i];
  const ir::Scalar element =
      when({terms - 1 - piece * length - term}, substitute(reduction->operands[0], values),
           identityOf(reduction->op, reduction.dtype()));

  Group first{.axes = rows.outer, .body = reduce(reduction->op, {term}, element), .origins = group.origins};
  first.axes.push_back(piece);
  first.position = first.axes;
  first.result = plan.layouts.temporary({reduction.dtype(), sym::extentsOf(first.axes)},
                                        rowMajorOrder(first.axes.size()));
  Group second = group;
  second.anchorOrder.reset();
  second.body = transform(group.body, [&](const ir::Scalar& node) {
    return node.get() == reduction.get() ? reduce(node->op, {piece}, load(first.result, first.axes)) : node;
  });
  return std::pair(std::move(first), std::move(second));
}

}  // namespace kiln::schedule::gpu
