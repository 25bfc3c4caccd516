#include "schedule/cpu/depth.h"

#include <algorithm>

#include "schedule/estimate.h"

namespace kiln::schedule::cpu {

sym::Exprs Depth::order() const {
  sym::Exprs axes = taps;
  axes.insert(axes.end(), run.axes.begin(), run.axes.end());
  return axes;
}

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
  groupSteps(depth, pieceLength);
  if (depth.tapsInnermost) depth.stepsPerPiece = taps;
}

Depth flattenDepth(const Depth& depth, const ProductUnit& unit, int lanes) {
  constexpr int64_t kLongestStretch = 1024;
  const int64_t longest = unit.isScaled() ? unit.encoding->scaledStretch : kLongestStretch;
  Depth flat{.run = {depth.order(), depth.total()}, .stride = 1, .stretch = longest};
  if (unit.tileRows > 0) {
    flat.stretch = unit.tileRows * unit.termsPerWord;
  } else if (const auto length = depth.total().constant()) {
    const int64_t count = divideUp(*length, longest);
    flat.stretch = roundUp(divideUp(*length, count), count == 1 ? unit.termsPerWord : lanes);
  }
  flat.stretches = sym::ceilDiv(flat.run.extent, flat.stretch);
  return flat;
}

void groupSteps(Depth& depth, int64_t pieceLength) {
  const int64_t most = std::max<int64_t>(pieceLength / depth.stretch, 1);
  const int64_t steps = depth.steps().constant().value_or(most);
  depth.stepsPerPiece = divideUp(steps, divideUp(steps, most));
}

std::optional<sym::Expr> strideAlong(const sym::Expr& offset, const sym::Exprs& axes) {
  const sym::Expr position = sym::index("position", countOf(axes));
  const sym::Exprs digits = sym::unflatten(position, sym::extentsOf(axes));
  sym::Substitution values;
  for (size_t i = 0; i < axes.size(); ++i) values[axes[i]] = digits[i];
  return sym::strideOf(sym::recombine(sym::substitute(offset, values)), position);
}

void forEachStep(loop::Builder& builder, const Depth& depth, const sym::Expr& piece,
                 const loop::Builder::LoopBody& body) {
  const sym::Expr first = piece * depth.stepsPerPiece;
  const bool whole = depth.steps().isConstant() && sym::mod(depth.steps(), depth.stepsPerPiece) == 0;
  const sym::Expr end = first + depth.stepsPerPiece;
  builder.repeat("step", first, whole ? end : sym::min(end, depth.steps()), depth.steps(), body);
}

}  // namespace kiln::schedule::cpu
