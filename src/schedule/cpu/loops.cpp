// The schedule for any group. Axes that every access runs through evenly are merged into one loop, and the
// loop along which accesses are cheapest takes the vectors. The axes that no reduction depends on are
// *inner*, and one point of the others is a *row*. Where the vectors lie gives one of three nests:
//
//   along an inner loop: softmax, norms   along a row's axis, with reductions   with no reduction
//
//   for row in the task:                  for vector of rows in the task:       for piece in the task:
//     statistics(row), in vectors           statistics(rows), lane by lane        for vector in the piece:
//     for vector in the row:                for point in the inner loops:           store(body)
//       store(body)                           store(body)
//
// A group that transposes has a nest of its own, in transposing.h.

#include <algorithm>

#include "schedule/cpu/lookups.h"
#include "schedule/cpu/loop_plan.h"
#include "schedule/cpu/schedules.h"
#include "schedule/cpu/transposing.h"
#include "schedule/emitter.h"
#include "schedule/estimate.h"
#include "sym/bounds.h"

namespace kiln::schedule::cpu {
namespace {

using loop::Value;
using Kind = ir::ScalarNode::Kind;

/// A long row is cut into pieces of this many elements. A transposing piece touches a cache line for each,
/// and those should still be in the level 1 cache for the next row.
constexpr int64_t kPieceElements = 4096;
constexpr int64_t kTransposingPieceElements = 128;
/// Vectors across several reductions side by side are made this much wider, to hide the latency of adding.
constexpr int kReductionWidening = 4;
/// With so many in a loop, the whole ones get code of their own.
constexpr int64_t kFewestVectorsWithoutMask = 4;

/// A costly function that a row both sums and uses again, such as the exponential in a softmax.
ir::Scalar findSummedAndReused(const ir::Scalar& body, const sym::Exprs& rowAxes) {
  std::set<const ir::ScalarNode*> summed;
  visit(body, [&](const ir::Scalar& node) {
    const bool overRow = node->kind == Kind::Reduce && std::ranges::is_permutation(node->indices, rowAxes);
    if (overRow) summed.insert(node->operands[0].get());
  });
  std::vector<ir::Scalar> open{body};
  for (std::set<const ir::ScalarNode*> seen; !open.empty();) {
    ir::Scalar node = open.back();
    open.pop_back();
    if ((node->kind != Kind::Apply && node->kind != Kind::Cast) || !seen.insert(node.get()).second) continue;
    if (isTranscendental(node->op) && summed.contains(node.get())) return node;
    open.insert(open.end(), node->operands.begin(), node->operands.end());
  }
  return {};
}

bool computes(const ir::Scalar& node, Kind kind, ir::Arithmetic op) {
  return node->kind == kind && exactOf(node->op) == op;
}

/// In exp(score - largest) / sum, where both reductions run over the same axes, the sum lies between 1 and
/// the number of its terms. So its reciprocal is as good as it is.
ir::Scalar withReciprocalSum(const ir::Scalar& node) {
  using ir::Arithmetic;
  if (node.dtype() != DType::F32 || !computes(node, Kind::Apply, Arithmetic::Div)) return node;
  const ir::Scalar& power = node->operands[0];
  const ir::Scalar& sum = node->operands[1];
  if (!computes(power, Kind::Apply, Arithmetic::Exp) || !computes(sum, Kind::Reduce, Arithmetic::Add) ||
      sum->operands[0].get() != power.get() || !computes(power->operands[0], Kind::Apply, Arithmetic::Sub)) {
    return node;
  }
  const ir::Scalar& score = power->operands[0]->operands[0];
  const ir::Scalar& largest = power->operands[0]->operands[1];
  if (!computes(largest, Kind::Reduce, Arithmetic::Max) ||
      !std::ranges::is_permutation(largest->indices, sum->indices))
    return node;
  const ir::Scalar& term = largest->operands[0];
  const bool isSoftmax =
      term.get() == score.get() ||
      (term->kind == Kind::Load && term->tensor == score->tensor && term->indices == score->indices);
  return isSoftmax ? power * (ir::constant(node.dtype(), 1) / sum) : node;
}

class LoopNest {
 public:
  LoopNest(KernelWriter& writer, const Group& group) : w_(writer), nest_(planLoops(writer, group)) {}

  std::string write() {
    if (nest_.reduces ||
        !(writeTransposing(w_, nest_.group, nest_.outer, nest_.lanes) || writeAcrossShortRows()))
      writeCheapest();
    const std::string_view kind = !nest_.reduces            ? "elementwise"
                                  : nest_.innerAxes.empty() ? "reduction"
                                                            : "rows";
    return fmt::format("{} {}", kind,
                       ir::Type{nest_.group.result->type.dtype, sym::extentsOf(nest_.group.axes)}.toString());
  }

 private:
  void writeCheapest() {
    const std::optional<VectorLoop> vector = takeVectorLoop(nest_, w_.machine());
    if (!vector) {
      writeScalars();
    } else if (vector->isInner) {
      writeRows(vector->loop);
    } else if (nest_.reduces) {
      writeSideBySide(vector->loop);
    } else {
      writePieces(vector->loop);
    }
  }

  void finish(Emitter point) {
    point.store(nest_.group.result, nest_.group.position, point.emit(nest_.group.body));
  }

  /// Computes the row's statistics, then runs the inner loops.
  void writeRow(Emitter row, const std::function<void(const Emitter&)>& body) {
    row.hoist(nest_.group.body, nest_.innerAxes);
    w_.repeat("inner", extentOf(nest_.inner),
              [&](const sym::Expr& i) { body(row.atMerged(nest_.inner, i)); });
  }

  int64_t rowWork() const { return nest_.reductionWork + typical(extentOf(nest_.inner)); }

  void writeScalars() {
    forEachUnit(w_, extentOf(nest_.outer), 4 * rowWork(), [&](const sym::Expr& unit) {
      writeRow(Emitter(w_).atMerged(nest_.outer, unit), [&](const Emitter& point) { finish(point); });
    });
  }

  int strandsFor(const ir::Scalar& body) const { return hasLongFormula(body) ? w_.machine().strands() : 1; }

  void alongRow(const Emitter& row, const MergedAxis& vector, int strands,
                const std::function<void(Emitter)>& body) {
    forEachVector(w_, {vector.extent, nest_.lanes}, strands, [&](const sym::Expr& start, Value mask) {
      body(row.alongMerged(vector, start, nest_.lanes, mask));
    });
  }

  /// Has the body read `term` from a row of scratch memory. Returns the load that it reads it with.
  ir::Scalar keepRow(const ir::Scalar& term, const MergedAxis& vector) {
    // The length may change from task to task, but scratch memory is sized before the launch.
    const bool varies = vector.extent.isSymbol() && vector.extent.asAtom()->involvesIndex;
    const int64_t longest = sym::rangeOf(vector.extent).highest;
    const ir::Value row =
        ir::makeValue({term.dtype(), {varies && longest < kPieceElements * 16 ? longest : vector.extent}});
    w_.addLocal(row);
    ir::Scalar kept = load(row, {sym::flatten(vector.axes, sym::extentsOf(vector.axes))});
    nest_.group.body = transform(
        nest_.group.body, [&](const ir::Scalar& node) { return node.get() == term.get() ? kept : node; });
    return kept;
  }

  void writeRows(const MergedAxis& vector) {
    nest_.group.body = transform(nest_.group.body, withReciprocalSum);
    const ir::Scalar term =
        nest_.inner.empty() ? findSummedAndReused(nest_.group.body, nest_.innerAxes) : ir::Scalar();
    const ir::Scalar kept = term ? keepRow(term, vector) : ir::Scalar();
    forEachUnit(w_, extentOf(nest_.outer), rowWork() + typical(vector.extent), [&](const sym::Expr& unit) {
      Emitter start = Emitter(w_).atMerged(nest_.outer, unit);
      if (term) {
        start.hoist(term, nest_.innerAxes);
        alongRow(start, vector, strandsFor(term),
                 [&](Emitter point) { point.store(kept->tensor, kept->indices, point.emit(term)); });
      }
      writeRow(start, [&](const Emitter& row) {
        alongRow(row, vector, strandsFor(nest_.group.body), [&](Emitter point) { finish(std::move(point)); });
      });
    });
  }

  /// The widest multiple of the lanes that wastes less at the end of the loop than it saves.
  int widenedLanes(const MergedAxis& vector) const {
    const auto isContiguous = [&](const Probe& probe) {
      const auto stride = sym::strideOf(probe.index, vector.innermost());
      return probe.reduced.empty() || stride == sym::Expr(0) || stride == sym::Expr(1);
    };
    if (!std::ranges::all_of(nest_.probes, isContiguous)) return nest_.lanes;
    if (!vector.extent.isConstant()) return 2 * nest_.lanes;
    const auto cost = [&](int factor) {
      return divideUp(vector.extent.offset(), factor * nest_.lanes) * (factor + 1);
    };
    return nest_.lanes * std::ranges::min({1, 2, kReductionWidening}, {}, cost);
  }

  void writeSideBySide(const MergedAxis& vector) {
    const int lanes = widenedLanes(vector);
    const sym::Expr vectors = sym::ceilDiv(vector.extent, lanes);
    forEachUnit(w_, extentOf(nest_.outer) * vectors, rowWork() * lanes, [&](const sym::Expr& unit) {
      const sym::Expr start = w_.let("vector", sym::mod(unit, vectors), vectors) * lanes;
      const Emitter outer = Emitter(w_).atMerged(nest_.outer, sym::floorDiv(unit, vectors));
      const auto writeVector = [&](Value mask) {
        writeRow(outer.alongMerged(vector, start, lanes, mask), [&](const Emitter& point) { finish(point); });
      };
      const auto writeMasked = [&] { writeVector(w_.firstLanes(lanes, vector.extent - start)); };
      if (typical(vectors) < kFewestVectorsWithoutMask) {
        writeMasked();
      } else {
        w_.branch(w_.allNonNegative({vector.extent - start - lanes}), [&] { writeVector({}); }, writeMasked);
      }
    });
  }

  /// Takes a short innermost loop and the next as one, if only conditions and indices tell them apart.
  bool writeAcrossShortRows() {
    if (nest_.outer.size() < 2 || !sym::provesAtMost(2 * nest_.outer.back().extent, nest_.lanes))
      return false;
    Probes addresses = nest_.probes;
    std::erase_if(addresses, [](const Probe& probe) { return !probe.isAddress; });
    sym::Exprs axes = nest_.outer.rbegin()[1].axes;
    axes.insert(axes.end(), nest_.outer.back().axes.begin(), nest_.outer.back().axes.end());
    if (mergeAxes(axes, addresses).size() != 1) return false;
    nest_.outer.resize(nest_.outer.size() - 2);
    writePieces({axes, countOf(axes)}, /*isEven=*/false);
    return true;
  }

  /// The loop along which some access that is strided across lanes is contiguous.
  std::vector<MergedAxis>::iterator transposedLoop(const MergedAxis& vector) {
    return std::ranges::find_if(nest_.outer, [&](const MergedAxis& loop) {
      return std::ranges::any_of(nest_.probes, [&](const Probe& probe) {
        return vectorCost(probe, vector, nest_.lanes, w_.machine()) > 1 &&
               sym::strideOf(probe.index, loop.axes.back()) == sym::Expr(1);
      });
    });
  }

  /// Unless it `isEven`, the loop's position has to be divided among its axes.
  void writePieces(const MergedAxis& vector, bool isEven = true) {
    const auto transposed = transposedLoop(vector);
    const bool turns = transposed != nest_.outer.end();
    const int64_t length = turns ? kTransposingPieceElements : kPieceElements;
    const sym::Expr piece = sym::index("piece", sym::ceilDiv(vector.extent, length));
    if (turns) std::rotate(transposed, transposed + 1, nest_.outer.end());
    nest_.outer.insert(nest_.outer.end() - (turns ? 1 : 0), {{piece}, sym::extentOf(piece)});

    forEachUnit(w_, extentOf(nest_.outer), std::min(length, typical(vector.extent)),
                [&](const sym::Expr& unit) {
                  Emitter row = Emitter(w_).atMerged(nest_.outer, unit);
                  const ir::Scalar body = hoistLookups(w_, row, nest_.group.body, vector.axes);
                  const sym::Expr position = row.resolve(piece);
                  const sym::Expr first = position * (length / nest_.lanes);
                  const sym::Expr last =
                      sym::min(first + length / nest_.lanes, sym::floorDiv(vector.extent, nest_.lanes));
                  const Value isLast = w_.allNonNegative({position + 1 - sym::extentOf(piece)});
                  forEachVector(w_, {vector.extent, nest_.lanes, first, last, isLast},
                                strandsFor(nest_.group.body), [&](const sym::Expr& start, Value mask) {
                                  Emitter point = isEven ? row.alongMerged(vector, start, nest_.lanes, mask)
                                                         : row.along(vector.axes, start, nest_.lanes, mask);
                                  point.store(nest_.group.result, nest_.group.position, point.emit(body));
                                });
                });
  }

  KernelWriter& w_;
  LoopPlan nest_;
};

}  // namespace

std::string writeLoops(KernelWriter& writer, const Group& group) { return LoopNest(writer, group).write(); }

}  // namespace kiln::schedule::cpu
