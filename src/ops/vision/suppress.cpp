#include "ops/vision/suppress.h"

#include "ops/common/broadcast.h"
#include "ops/common/formulas.h"
#include "ops/common/heap.h"
#include "ops/common/operands.h"
#include "ops/common/statements.h"
#include "ops/elementwise/elementwise.h"
#include "ops/routine_kinds.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

constexpr int64_t kPositions = int64_t{1} << 32;
/// So many scores are looked at together, to see whether any is high enough.
constexpr int64_t kScoresAtOnce = 32;

/// The lower ends of both axes, their upper ends, and the area.
using Box = Scalars;
constexpr size_t kBoxFields = 5;

Box boxOf(Call& call, const Expr& batch, const Scalar& position) {
  const DType working = workingType(call[0]->type.dtype);
  const bool centered = flagAttribute(call, "centered");
  Box box(kBoxFields);
  for (int64_t axis = 0; axis < 2; ++axis) {
    const Scalar a = ir::cast(working, loadAt(call[0], {batch, 0, axis}, 1, position));
    const Scalar b = ir::cast(working, loadAt(call[0], {batch, 0, axis + 2}, 1, position));
    box[axis] = centered ? a - b * 0.5 : ir::min(a, b);
    box[axis + 2] = centered ? a + b * 0.5 : ir::max(a, b);
  }
  box[4] = (box[2] - box[0]) * (box[3] - box[1]);
  return box;
}

Scalar overlapsMoreThan(const Box& a, const Box& b, const Scalar& limit) {
  const auto shared = [&](size_t axis) {
    return atLeast(ir::min(a[axis + 2], b[axis + 2]) - ir::max(a[axis], b[axis]), 0);
  };
  const Scalar area = shared(0) * shared(1);
  return both(ir::less(constant(area.dtype(), 0), area),
              ir::less(ir::cast(area.dtype(), limit), area / (a[4] + b[4] - area)));
}

/// [batch, classes, count]
Shape checkedShape(Call& call) {
  const Value& boxes = call[0];
  const Value& scores = call[1];
  checkFloat(boxes);
  checkRank(boxes, 3, "boxes");
  checkRank(scores, 3, "scores");
  for (const Value& threshold : call.inputs.subspan(2)) checkRank(threshold, 0, "thresholds");
  call.requireEqual(boxes->type.shape[2], 4, "has {} numbers for each box instead of {}");
  return {unifySizes(call, boxes->type.shape[0], scores->type.shape[0],
                     "has boxes for a batch of {} and scores for {}"),
          scores->type.shape[1],
          unifySizes(call, boxes->type.shape[1], scores->type.shape[2], "has {} boxes and {} scores")};
}

Routine defineSuppress(Call& call) {
  const Shape shape = checkedShape(call);
  const Expr limit = sizeAttribute(call, "limit");
  const Exprs axes = makeAxes(shape);
  Routine routine{.axes = {axes[0], axes[1]}};
  const Value result = addOutput(routine, Compute{makeAxes({shape[0], shape[1], limit}), indexValue(-1)});
  if (limit == 0) return routine;

  const auto scoreOf = [&](const Scalar& position) { return loadAt(call[1], axes, 2, position); };
  // If both fit, an item of the heap holds a score above a position, and is its own key.
  const bool packs = byteSize(call[1]->type.dtype) <= 4;
  if (packs) call.requireNonNegative(kPositions - shape[2], "has {} boxes, which is too many", {shape[2]});
  const Heap candidates(routine, shape[2], packs ? Heap::Order(ir::less) : orderByKey(scoreOf, true));
  const Scalar best = packs ? both(candidates.top(), indexValue(kPositions - 1)) : candidates.top();
  const Expr stretch = sym::index("stretch", sym::ceilDiv(shape[2], kScoresAtOnce));
  const Expr within = sym::index("within", sym::min(shape[2] - stretch * kScoresAtOnce, kScoresAtOnce));
  const Expr position = stretch * kScoresAtOnce + within;
  const Scalar score = load(call[1], replaced(axes, 2, position));
  const Scalar above =
      packs ? ir::cast(DType::I64, negation(integerKey(score))) * indexValue(kPositions) : indexValue(0);
  Statement offer = forEach(within, {candidates.append(above + indexValue(position))});
  if (call.has(3)) {
    const Scalar qualifies = ir::less(load(call[3], {}), score);
    offer = ifThen(ir::reduce(Arithmetic::Or, {within}, qualifies),
                   {forEach(within, {ifThen(qualifies, offer.body)})});
  }

  // Each candidate is written after the kept boxes, and stays there if it overlaps none of them.
  const Scalar keptCount = addVariable(routine, DType::I64);
  const Expr next = sym::index("next", limit);
  const Expr earlier = sym::index("earlier", next);
  const Box box = boxOf(call, axes[0], best);
  Box written(kBoxFields);
  Box kept(kBoxFields);
  Statements write;
  for (size_t field = 0; field < box.size(); ++field) {
    const Value column = addLocal(routine, {box[field].dtype(), {limit}});
    write.push_back(assign(loadAt(column, {0}, 0, keptCount), box[field]));
    written[field] = load(column, {next});
    kept[field] = load(column, {earlier});
  }
  const Scalar overlaps = overlapsMoreThan(written, kept, load(call[2], {}));
  const Scalar isHidden = ir::bind(next, keptCount, ir::reduce(Arithmetic::Or, {earlier}, overlaps));
  const Statements keep{assign(loadAt(result, axes, 2, keptCount), best), assign(keptCount, keptCount + 1)};

  routine.body = {
      candidates.clear(),
      forEach(stretch, {offer}),
      candidates.arrange(),
      assign(keptCount, indexValue(0)),
      repeatWhile(both(negation(isZero(candidates.size())), ir::less(keptCount, indexValue(limit))), shape[2],
                  {block(write), ifThen(negation(isHidden), keep), candidates.removeTop()}),
  };
  return routine;
}

}  // namespace

const Op kSuppress{.name = "suppress",
                   .doc =
                       "Non-maximum suppression of `boxes` [batch, count, 4] by `scores` [batch, classes, "
                       "count]. The result is int64[batch, classes, limit]: the positions of the kept boxes, "
                       "the best first, and then -1.",
                   .operands = {"boxes", "scores", "max_overlap", {"min_score", kOptional}},
                   .attributes = {{"limit", Takes::Size}, {"centered", Takes::Flag, false}},
                   .routine = defineSuppress};

extern const Family kSuppressions{"Images", {&kSuppress}};

std::optional<RoutineKind> kindOfSuppression(const Op& op, Call& call) {
  if (&op != &kSuppress) return std::nullopt;
  const Exprs axes = makeAxes(checkedShape(call));
  const Expr rank = sym::index("rank", sizeAttribute(call, "limit"));
  const Scalar score = load(call[1], axes);
  const Scalar qualifies = call.has(3) ? ir::less(load(call[3], {}), score) : constant(DType::Bool, 1);
  // Those that do not qualify come last, though a NaN among them is the highest score.
  const Scalar falling = negation(integerKey(score));
  const Scalar key = ir::select(qualifies, falling, identityOf(Arithmetic::Min, falling.dtype()));
  const Scalar maxOverlap = load(call[2], {});
  return Sieve{.ranking = {{axes[0], axes[1]}, axes[2], key, rank, replaced(axes, 2, rank)},
               .qualifies = qualifies,
               .features = boxOf(call, axes[0], indexValue(axes[2])),
               .hides = [=](const Box& kept, const Box& candidate) {
                 return overlapsMoreThan(candidate, kept, maxOverlap);
               }};
}

Value suppress(Builder& builder, const Value& boxes, const Value& scores, const Suppression& options) {
  return builder.add(kSuppress, {boxes, scores, options.maxOverlap, options.minScore},
                     {{"limit", Exprs{options.limit}}, {"centered", int64_t{options.centered}}});
}

}  // namespace kiln::ops
