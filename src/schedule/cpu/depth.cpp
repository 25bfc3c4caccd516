#include "schedule/cpu/depth.h"

#include <algorithm>

#include "schedule/estimate.h"

namespace kiln::schedule::cpu {

Depth orderDepth(const Contraction& contraction, const sym::Expr& offset) {
  const auto fixedStride = [&](const sym::Expr& axis) -> std::optional<sym::Expr> {
    const auto stride = sym::strideOf(offset, axis);
    const bool fixed = stride && !usesAxis(contraction.left.guards, axis) &&
                       (contraction.left.guards.empty() || (stride->isConstant() && stride->offset() >= 0));
    return fixed ? stride : std::nullopt;
  };
  Depth depth{.taps = contraction.depth};
  std::ranges::stable_sort(depth.taps, std::greater(), [&](const sym::Expr& axis) {
    const auto stride = fixedStride(axis);
    return stride ? std::abs(typical(*stride)) : INT64_MAX;
  });
  if (const auto stride = fixedStride(depth.taps.back())) {
    Probes probes{{offset}};
    for (const sym::Expr& guard : contraction.left.guards) probes.push_back({guard});
    depth.run = mergeAxes(depth.taps, probes).back();
    depth.stride = *stride;
    depth.taps.resize(depth.taps.size() - depth.run.axes.size());
  }
  return depth;
}

void cutDepth(Depth& depth, int64_t pieceLength) {
  const int64_t taps = typical(countOf(depth.taps));
  // Each stretch has to find its rows, so a longer piece is better than a short stretch.
  if (depth.tapsInnermost) pieceLength = std::max<int64_t>(2 * pieceLength / taps, 1);
  depth.stretch = pieceLength;
  if (const auto length = depth.run.extent.constant()) {
    const int64_t fewest = divideUp(*length, pieceLength);
    int64_t count = fewest;
    while (count < 2 * fewest && *length % count != 0) ++count;
    depth.stretch = divideUp(*length, *length % count == 0 ? count : fewest);
  }
  depth.stretches = sym::ceilDiv(depth.run.extent, depth.stretch);
  const int64_t steps = typical(depth.steps());
  const int64_t pieces = divideUp(steps, std::max<int64_t>(pieceLength / depth.stretch, 1));
  depth.stepsPerPiece = depth.tapsInnermost ? taps : divideUp(steps, pieces);
}

void forEachStep(loop::Builder& builder, const Depth& depth, const sym::Expr& piece,
                 const loop::Builder::LoopBody& body) {
  const sym::Expr first = piece * depth.stepsPerPiece;
  const bool whole = depth.steps().isConstant() && sym::mod(depth.steps(), depth.stepsPerPiece) == 0;
  const sym::Expr end = first + depth.stepsPerPiece;
  builder.repeat("step", first, whole ? end : sym::min(end, depth.steps()), depth.steps(), body);
}

}  // namespace kiln::schedule::cpu
