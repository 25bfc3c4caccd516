#include "schedule/cpu/attention/skipping.h"

#include "schedule/cpu/schedules.h"

namespace kiln::schedule::cpu {
namespace {

using loop::Arithmetic;
using loop::Value;

/// As integers, magnitudes keep their order and NaN comes last.
ir::Scalar largestMagnitude(const ir::Scalar& element, const sym::Exprs& axes) {
  const ir::Scalar bits =
      apply(Arithmetic::And, {bitcast(DType::I32, element), ir::integerConstant(DType::I32, INT32_MAX)});
  return bitcast(DType::F32, max(reduce(Arithmetic::Max, axes, bits), ir::integerConstant(DType::I32, 0)));
}

}  // namespace

ir::Value launchReach(Plan& plan, const AttentionPlan& attention, const std::string& origin) {
  const HeadElements head(attention);
  const auto ifCounted = [&](const ir::Scalar& element) {
    if (!head.ofLengths) return element;
    return select(less(ir::indexValue(head.key), head.ofLengths), element, ir::constant(DType::F32, 0));
  };
  const ir::Scalar product = largestMagnitude(head.ofQueries, {head.row, head.keyFeature}) *
                             largestMagnitude(ifCounted(head.ofKeys), {head.key, head.keyFeature}) *
                             (kReachMargin * static_cast<double>(attention.keyFeatures));
  const ir::Scalar reach = product * std::abs(attention.scale) +
                           largestMagnitude(ifCounted(head.ofValues), {head.key, head.valueFeature}) * 0.0;
  ir::Value result =
      plan.layouts.temporary({DType::F32, attention.heads}, rowMajorOrder(attention.heads.size()));
  KernelWriter w(plan);
  forEachUnit(w, sym::product(attention.heads), INT32_MAX, [&](const sym::Expr& number) {
    Emitter point = Emitter(w).at(head.headAxes, number);
    point.store(result, head.headAxes, point.emit(reach));
  });
  w.launch(fmt::format("reach of scores x {}", sym::product(attention.heads)), {origin}, 0);
  return result;
}

WindowOverlap::WindowOverlap(const AttentionPlan& plan, const Head& head, const AxisRange& rows,
                             const AxisRange& keys)
    : lead(keys.first - head.placeOf(rows.first)) {
  const sym::Expr least = keys.first - head.placeOf(rows.first + rows.count - 1);
  const sym::Expr most = lead + keys.count - 1;
  if (const auto before = plan.op.before) {
    hasSome.push_back(most + *before);
    hasAll.push_back(least + *before);
  }
  if (const auto after = plan.op.after) {
    hasSome.push_back(*after - least);
    hasAll.push_back(*after - most);
  }
}

BlockSkipper::BlockSkipper(KernelWriter& writer, const AttentionPlan& plan, const Head& head,
                           const ir::Scalar& reach)
    : w_(writer),
      p_(plan),
      head_(head),
      reach_(Emitter(head.scope()).emit(reach)),
      limit_(w_.variable(
          w_.mulAdd(reach_, w_.constant({DType::F32}, -2), w_.constant({DType::F32}, kVanishingScore)))),
      ceiling_(w_.variable(w_.constant({DType::F32}, -INFINITY))),
      hasSkipped_(w_.variable(w_.integer({DType::Bool}, 0))) {}

void BlockSkipper::unlessHidden(const AxisRange& rows, const AxisRange& keys,
                                const loop::Builder::Body& body) {
  const int lanes = p_.shape.lanes;
  const Value hasSome = w_.allNonNegative(WindowOverlap(p_, head_, rows, keys).hasSome);
  const Value lowest = w_.constant({DType::F32, lanes}, -INFINITY);
  const Value ceilings = w_.variable(lowest);
  const auto isAnyHigh = [&] {
    return w_.any(w_.apply(Arithmetic::Not, {w_.less(w_.read(ceilings), w_.read(limit_))}));
  };
  // The first row nearly always shows that a block is seen.
  w_.repeatUntilBreak(
      "row", head_.differsByRow(head_.ofMask) || head_.differsByRow(head_.ofBias) ? rows.count : 1,
      [&](const sym::Expr& i) {
        const Emitter row = head_.scope().at(rows.axis, rows.first + i);
        const sym::Expr differing = head_.ofMask || head_.ofBias ? keys.count : lanes;
        forEachVector(w_, {differing, lanes}, 1, [&](const sym::Expr& start, Value isKey) {
          Emitter point = row.along({keys.axis}, keys.first + start, lanes, isKey);
          const auto read = [&](const ir::Scalar& x) { return x ? point.emit(x) : Value(); };
          const Value mask = read(head_.ofMask);
          const Value bias = read(head_.ofBias);
          const Value added = head_.score(w_.constant({DType::F32}, 0), hasSome, mask, bias);
          w_.write(ceilings, w_.apply(Arithmetic::Max,
                                      {w_.read(ceilings), isKey ? w_.select(isKey, added, lowest) : added}));
        });
        w_.breakIf(isAnyHigh());
      });
  w_.branch(isAnyHigh(), body, [&] {
    w_.write(ceiling_, higher(w_, w_.reduceLanes(Arithmetic::Max, w_.read(ceilings)), w_.read(ceiling_)));
    w_.write(hasSkipped_, w_.integer({DType::Bool}, 1));
  });
}

Value BlockSkipper::finish(Value leastHighest) {
  const Value gap = w_.sub(w_.add(w_.read(ceiling_), reach_), leastHighest);
  const Value wasRight = w_.apply(Arithmetic::Or, {w_.apply(Arithmetic::Not, {w_.read(hasSkipped_)}),
                                                   w_.less(gap, w_.constant({DType::F32}, kVanishingScore))});
  w_.write(limit_, w_.constant({DType::F32}, -INFINITY));
  return wasRight;
}

}  // namespace kiln::schedule::cpu
