#include "schedule/gpu/attention/skipping.h"

#include "ops/common/broadcast.h"
#include "schedule/estimate.h"
#include "schedule/gpu/schedules.h"

namespace kiln::schedule::gpu {
namespace {

using loop::Arithmetic;
using loop::kWarpThreads;
using loop::Value;

/// A key is taken for hidden if this or less is added to its score.
constexpr double kHidingAddend = -1000;

/// Each is a maximum over the keys: of minus the place of a shown one, of the place after it, of what is
/// added to a hidden one, and of the bias.
enum SpanField : uint8_t { kMinusBegin, kEnd, kCeiling, kHighestBias, kSpanFields };

/// Adds a launch that stores the fields side by side for each point of the axes.
ir::Value launchFields(Plan& plan, const std::string& name, sym::Exprs axes,
                       const std::vector<ir::Scalar>& fields, const std::string& origin) {
  const sym::Expr field = axes.emplace_back(sym::index("field", std::ssize(fields)));
  ir::Scalar body = fields.front();
  for (int64_t i = 1; i < std::ssize(fields); ++i)
    body = select(equal(ir::indexValue(field), ir::indexValue(i)), fields[i], body);
  ir::Value result = plan.layouts.temporary({DType::F32, sym::extentsOf(axes)}, rowMajorOrder(axes.size()));
  KernelWriter w(plan);
  const std::string loops = writeLoops(w, {result, axes, axes, body, std::nullopt, {origin}});
  w.launch(fmt::format("{}: {}", name, loops), {origin}, 0);
  return result;
}

/// A head has a part for each thread of a warp.
ir::Value launchMagnitudes(Plan& plan, const AttentionPlan& p, const std::string& origin) {
  const HeadElements head(p);
  const sym::Expr part = sym::index("part", kWarpThreads);
  const auto largest = [&](ir::Scalar x, const sym::Expr& line, const sym::Expr& feature) {
    if (head.ofLengths && line == head.key)
      x = select(less(ir::indexValue(line), head.ofLengths), x, ir::constant(DType::F32, 0));
    const sym::Expr& count = sym::extentOf(line);
    const sym::Expr own = sym::index("line", sym::ceilDiv(count, kWarpThreads));
    x = substitute(x, {{line, sym::min(part * sym::extentOf(own) + own, count - 1)}});
    return reduce(Arithmetic::Max, {own, feature}, apply(Arithmetic::Abs, {x}));
  };
  sym::Exprs axes = head.headAxes;
  axes.push_back(part);
  return launchFields(plan, "reach of scores", axes,
                      {largest(head.ofQueries, head.row, head.keyFeature),
                       largest(head.ofKeys, head.key, head.keyFeature) +
                           largest(head.ofValues, head.key, head.valueFeature) * 0.0},
                      origin);
}

ir::Value launchSpans(Plan& plan, const ops::Attention& op, const std::string& origin) {
  const auto number = [](double value) { return ir::constant(DType::F32, value); };
  const sym::Exprs axes = ir::makeAxes(maskRowsOf(op));
  sym::Exprs indices = axes;
  const sym::Expr key = indices.emplace_back(sym::index("key", op.keyCount()));
  const ir::Scalar bias = op.bias ? cast(DType::F32, ops::loadBroadcast(op.bias, indices)) : number(0);
  const ir::Scalar added =
      op.mask ? select(ops::loadBroadcast(op.mask, indices), bias, bias + op.hidden) : bias;
  const ir::Scalar isHidden = lessEqual(added, number(kHidingAddend));
  const ir::Scalar place = cast(DType::F32, ir::indexValue(key));
  const ir::Scalar none = number(-INFINITY);
  const auto highest = [&](const ir::Scalar& x) { return reduce(Arithmetic::Max, {key}, x); };
  return launchFields(plan, "spans of keys", axes,
                      {highest(select(isHidden, none, -place)), highest(select(isHidden, none, place + 1)),
                       highest(select(isHidden, added, none)), op.bias ? highest(bias) : bias},
                      origin);
}

/// The highest of each field over the band's rows. Every warp finds them for itself.
std::vector<Value> spansOfBand(KernelWriter& w, const AttentionPlan& p, const Head& head,
                               const ir::Value& spans, const sym::Expr& firstRow, const sym::Expr& lastRow) {
  sym::Exprs indices = head.rowIndices;
  const sym::Expr field = indices.emplace_back(sym::index("field", kSpanFields));
  const ir::Scalar element = ops::loadBroadcast(spans, indices);
  Value highest;
  for (int64_t first = 0; first < p.tiling.bandRows(); first += kWarpThreads) {
    const sym::Expr row =
        w.let("row", sym::min(firstRow + first + sym::mod(w.thread(), kWarpThreads), lastRow), p.rows);
    const Value own = head.scope().at(head.row, row).along({field}, 0, kSpanFields, {}).emit(element);
    highest = highest ? w.apply(Arithmetic::Max, {highest, own}) : own;
  }
  std::vector<Value> fields;
  for (int64_t i = 0; i < kSpanFields; ++i)
    fields.push_back(w.warpReduce(Arithmetic::Max, w.shuffle(highest, highest, {i}), kWarpThreads));
  return fields;
}

Value reachOf(KernelWriter& w, const AttentionPlan& p, const Head& head, const ir::Value& magnitudes) {
  const auto largest = [&](int64_t field) {
    sym::Exprs indices = head.headAxes;
    indices.insert(indices.end(), {sym::mod(w.thread(), kWarpThreads), field});
    return w.warpReduce(Arithmetic::Max, Emitter(head.scope()).emit(load(magnitudes, indices)), kWarpThreads);
  };
  const auto times = [&](Value x, double factor) { return w.mul(x, w.constant({DType::F32}, factor)); };
  const Value ofQueries = largest(0);
  const Value product =
      times(w.mul(ofQueries, largest(1)), kReachMargin * static_cast<double>(p.keyFeatures));
  return times(product, std::abs(p.scale));
}

}  // namespace

ScoreBounds launchBounds(Plan& plan, const AttentionPlan& p, const std::string& origin) {
  return {launchMagnitudes(plan, p, origin),
          p.op.mask || p.op.bias ? launchSpans(plan, p.op, origin) : nullptr};
}

BandSkipper::BandSkipper(KernelWriter& writer, const AttentionPlan& p, const Head& head,
                         const ScoreBounds& bounds, const sym::Expr& firstRow, const sym::Expr& lastRow,
                         const sym::Expr& blocks)
    : w_(writer) {
  const auto number = [&](double value) { return w_.constant({DType::F32}, value); };
  const auto lower = [&](Value a, Value b) { return w_.apply(Arithmetic::Min, {a, b}); };
  const auto higher = [&](Value a, Value b) { return w_.apply(Arithmetic::Max, {a, b}); };
  const Value all = w_.index(head.keyCount());
  Value begin = w_.index(p.op.before ? head.placeOf(firstRow) - *p.op.before : 0);
  Value end = p.op.after ? w_.index(head.placeOf(lastRow) + *p.op.after + 1) : all;
  Value ceiling = number(p.op.hasWindow() ? p.op.hidden : -INFINITY);
  if (bounds.spans) {
    const std::vector<Value> fields = spansOfBand(w_, p, head, bounds.spans, firstRow, lastRow);
    begin = higher(begin, w_.cast(DType::I64, w_.apply(Arithmetic::Neg, {fields[kMinusBegin]})));
    end = lower(end, w_.cast(DType::I64, fields[kEnd]));
    ceiling = higher(w_.add(ceiling, fields[kHighestBias]), fields[kCeiling]);
  }
  bound_ = w_.add(ceiling, reachOf(w_, p, head, bounds.magnitudes));

  begin = lower(higher(begin, w_.index(0)), all);
  end = lower(higher(end, begin), all);
  // In a run that does not skip, nothing has written the bounds.
  if (const Value skips = w_.allNonNegative({p.skips - 1})) {
    begin = w_.select(skips, begin, w_.index(0));
    end = w_.select(skips, end, all);
  }
  const auto blockOf = [&](Value key, int64_t rounding) {
    const sym::Expr place = w_.let("key", key, head.keyCount() + 1);
    return w_.let("block", sym::floorDiv(place + rounding, p.tiling.blockKeys()), blocks + 1);
  };
  shown_ = {blockOf(begin, 0), blockOf(end, p.tiling.blockKeys() - 1)};
}

Value BandSkipper::isEnough(Value leastHighest) {
  const Value gap = w_.warpReduce(Arithmetic::Max, w_.sub(bound_, leastHighest), kWarpThreads);
  const int64_t warps = sym::extentOf(w_.thread()).offset() / kWarpThreads;
  const Value gaps = w_.reserveScratch(DType::F32, warps);
  w_.branch(w_.allNonNegative({-sym::mod(w_.thread(), kWarpThreads)}),
            [&] { w_.store(gaps, sym::floorDiv(w_.thread(), kWarpThreads), gap); });
  w_.barrier();
  const Value widest = w_.reduceLanes(Arithmetic::Max, w_.load(gaps, 0, static_cast<int>(warps)));
  w_.barrier();
  return w_.less(widest, w_.constant({DType::F32}, kVanishingScore));
}

}  // namespace kiln::schedule::gpu
