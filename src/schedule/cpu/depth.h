#pragma once

#include "loop/builder.h"
#include "schedule/anchor.h"
#include "schedule/cpu/units/unit.h"
#include "schedule/probes.h"

namespace kiln::schedule::cpu {

/// The sum as steps, each a stretch of `run` with fixed `taps`. A piece is the steps whose weights stay in
/// cache while all tiles of a block use them.
struct Depth {
  sym::Exprs taps;
  MergedAxis run{{}, 1};
  sym::Expr stride;
  int64_t stretch = 1;
  sym::Expr stretches = 1;
  int64_t stepsPerPiece = 1;
  /// Steps go through the taps of a stretch, and not through the stretches of a tap. A piece is one stretch.
  bool tapsInnermost = false;

  /// The axes, outermost first.
  sym::Exprs order() const;
  sym::Expr steps() const { return countOf(taps) * stretches; }
  sym::Expr pieces() const { return sym::max(sym::ceilDiv(steps(), stepsPerPiece), 1); }
  sym::Expr total() const { return countOf(taps) * run.extent; }
  sym::Expr tapOf(const sym::Expr& step) const {
    return tapsInnermost ? sym::mod(step, countOf(taps)) : sym::floorDiv(step, stretches);
  }
  sym::Expr startOf(const sym::Expr& step) const {
    return (tapsInnermost ? sym::floorDiv(step, countOf(taps)) : sym::mod(step, stretches)) * stretch;
  }
  sym::Expr positionOf(const sym::Expr& step) const {
    return sym::recombine(tapOf(step) * run.extent + startOf(step));
  }
  sym::Expr lengthOf(const sym::Expr& step) const {
    return sym::mod(run.extent, stretch) == 0 ? stretch : sym::min(stretch, run.extent - startOf(step));
  }
};

/// Puts innermost the axes along which the left factor, at `offset`, runs on evenly and meets no border.
Depth orderDepth(const Contraction& contraction, const sym::Expr& offset);

/// Makes pieces of at most `pieceLength` terms, as equal as can be.
void cutDepth(Depth& depth, int64_t pieceLength);

/// The same terms as one run, in the stretches that a unit with an encoding takes.
Depth flattenDepth(const Depth& depth, const ProductUnit& unit, int lanes);
/// Makes pieces of whole stretches, with at most `pieceLength` terms unless one stretch has more.
void groupSteps(Depth& depth, int64_t pieceLength);

/// How far an offset moves with each flat position of `axes`, if it does so evenly.
std::optional<sym::Expr> strideAlong(const sym::Expr& offset, const sym::Exprs& axes);

void forEachStep(loop::Builder& builder, const Depth& depth, const sym::Expr& piece,
                 const loop::Builder::LoopBody& body);

}  // namespace kiln::schedule::cpu
