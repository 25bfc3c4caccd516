#include "schedule/gpu/attention/results.h"

#include <bit>
#include <cfloat>
#include <numbers>

#include "schedule/estimate.h"
#include "schedule/gpu/attention/warp_tiles.h"
#include "schedule/gpu/space.h"

namespace kiln::schedule::gpu {
namespace {

using loop::Arithmetic;
using loop::Value;
using Guard = ops::Attention::Guard;

/// A thread of the joining launch loads this many records at once, so that it waits for memory only once.
constexpr int64_t kRecordsPerThread = 4;

/// One thread's work on one vector of results, straight from device memory.
class PlainFormula {
 public:
  PlainFormula(KernelWriter& writer, const AttentionPlan& plan, const Head& head, const sym::Expr& row)
      : w_(writer), p_(plan), head_(head), row_(row), scope_(head.scope().at(head.row, row)) {}

  /// Its sums are already divided by its total.
  RowRecord at(const sym::Expr& feature) {
    RowRecord record = statistics();
    const Value isZero = p_.op.guard == Guard::Nan
                             ? w_.apply(Arithmetic::Not, {w_.less(real(0), record.total)})
                         : p_.op.guard == Guard::Blind ? w_.apply(Arithmetic::Equal, {record.total, real(0)})
                                                       : Value();
    const DType values = p_.op.values->type.dtype;
    const DType rounded = values == p_.op.queries->type.dtype ? values : DType::F32;
    const int lanes = resultLanesOf(p_);
    const Value sums = w_.variable(w_.constant({DType::F32, lanes}, 0));
    w_.repeatUntilBreak("key", head_.keyCount(), [&](const sym::Expr& key) {
      Value weight = w_.apply(Arithmetic::Div, {exp(w_.sub(scoreOf(key), record.highest)), record.total});
      if (isZero) weight = w_.select(isZero, real(0), weight);
      const Value value =
          scope_.at(head_.key, key).along({head_.valueFeature}, feature, lanes, {}).emit(head_.ofValues);
      w_.write(sums, w_.mulAdd(w_.cast(DType::F32, w_.cast(rounded, weight)), value, w_.read(sums)));
      breakIfAllNan(w_.read(sums));
    });
    record.sums = w_.read(sums);
    return record;
  }

 private:
  Value real(double number) { return w_.constant({DType::F32}, number); }
  Value exp(Value x) { return w_.apply(Arithmetic::Exp, {x}); }

  /// Nothing can change it any more, and a model that is full of NaN should not crawl.
  void breakIfAllNan(Value x) {
    w_.breakIf(w_.apply(Arithmetic::Not, {w_.any(w_.apply(Arithmetic::Equal, {x, x}))}));
  }

  Value scoreOf(const sym::Expr& key) {
    Emitter point = scope_.at(head_.key, key);
    const Value product = w_.variable(real(0));
    w_.repeat("feature", p_.keyFeatures, [&](const sym::Expr& feature) {
      Emitter term = point.at(head_.keyFeature, feature);
      const Value ofQuery = term.emit(head_.ofQueries);
      w_.write(product, w_.mulAdd(ofQuery, term.emit(head_.ofKeys), w_.read(product)));
    });
    const Value isInWindow = head_.isInWindow(key - head_.placeOf(row_), w_.integer({DType::I32}, 0));
    const Value mask = head_.ofMask ? point.emit(head_.ofMask) : Value();
    const Value bias = head_.ofBias ? point.emit(head_.ofBias) : Value();
    return head_.score(w_.read(product), isInWindow, mask, bias);
  }

  RowRecord statistics() {
    const Value highest = w_.variable(real(-FLT_MAX));
    const Value total = w_.variable(real(0));
    w_.repeatUntilBreak("key", head_.keyCount(), [&](const sym::Expr& key) {
      const Value score = scoreOf(key);
      const Value next = w_.apply(Arithmetic::Max, {w_.read(highest), score});
      const Value decay = exp(w_.sub(w_.read(highest), next));
      const Value weight = exp(w_.sub(score, next));
      w_.write(total, w_.mulAdd(w_.read(total), decay, weight));
      w_.write(highest, next);
      breakIfAllNan(w_.read(total));
    });
    return {.highest = w_.read(highest), .total = w_.read(total)};
  }

  KernelWriter& w_;
  const AttentionPlan& p_;
  const Head& head_;
  sym::Expr row_;
  Emitter scope_;
};

}  // namespace

int resultLanesOf(const AttentionPlan& plan) { return dividingLanes(4, plan.valueFeatures); }

Value exponentialOf(KernelWriter& w, Value x, double rate, bool keepsDenormals) {
  const Value factor = w.constant({DType::F32}, rate * std::numbers::log2e / (keepsDenormals ? 2 : 1));
  const Value power = w.powerOfTwoQuickly(w.mul(x, factor));
  return keepsDenormals ? w.mul(power, power) : power;
}

RowRecord loadRecord(KernelWriter& w, const AttentionPlan& p, Value record, const sym::Expr& feature,
                     Value exists) {
  const auto read = [&](const sym::Expr& at, int lanes) {
    return w.load(record, at, lanes, exists ? w.broadcast(exists, lanes) : exists);
  };
  const Value statistics = read(p.tiling.values.features, 2);
  Value highest = takeLanes(w, statistics, 0);
  if (exists) highest = w.select(exists, highest, w.constant({DType::F32}, -FLT_MAX));
  return {read(feature, resultLanesOf(p)), highest, takeLanes(w, statistics, 1)};
}

void storeStatistics(KernelWriter& w, const AttentionPlan& p, Value record, Value highest, Value total) {
  w.store(record, p.tiling.values.features, w.shuffle(highest, total, {0, 1}));
}

RowRecord joinRecords(KernelWriter& w, const std::vector<RowRecord>& records, int64_t team) {
  if (records.size() == 1 && team == 1) return records.front();
  Value highest;
  for (const RowRecord& record : records)
    highest = highest ? w.maxQuickly(highest, record.highest) : record.highest;
  highest = w.warpReduce(Arithmetic::Max, highest, team);
  const int lanes = records.front().sums.type.lanes;
  Value joined = w.constant({DType::F32, lanes + 1}, 0);
  for (const RowRecord& record : records) {
    const Value decay = exponentialOf(w, w.sub(record.highest, highest), 1, /*keepsDenormals=*/true);
    joined = w.mulAdd(joinLanes(w, std::vector{record.sums, record.total}), decay, joined);
  }
  std::vector<Value> sums;
  for (int lane = 0; lane <= lanes; ++lane)
    sums.push_back(w.warpReduce(Arithmetic::Add, takeLanes(w, joined, lane), team));
  return {joinLanes(w, std::span(sums).first(lanes)), highest, sums.back()};
}

void storeResults(KernelWriter& w, const AttentionPlan& p, const Head& head, const sym::Expr& row,
                  const sym::Expr& feature, const RowRecord& record) {
  const auto real = [&](double number) { return w.constant({DType::F32}, number); };
  const auto store = [&](const RowRecord& divided) {
    const Emitter point = head.scope().at(head.row, row);
    head.storeResult(point.along({head.valueFeature}, feature, resultLanesOf(p), {}), divided.sums);
    if (!p.op.givesLogSum) return;
    w.branch(w.allNonNegative({-feature}), [&] { head.storeLogSum(point, divided.highest, divided.total); });
  };
  const Value isBlind = w.apply(Arithmetic::Equal, {record.total, real(0)});
  Value ifBlind = real(p.op.guard == Guard::None ? NAN : 0);
  if (const Value hasKeys = w.allNonNegative({head.keyCount() - 1}))
    ifBlind = w.select(hasKeys, ifBlind, real(0));
  const Value results =
      w.mul(record.sums, w.select(isBlind, ifBlind, w.divideQuickly(real(1), record.total)));
  const Value isNotFinite =
      w.apply(Arithmetic::Not, {w.less(w.apply(Arithmetic::Abs, {results}), real(INFINITY))});
  w.branch(
      w.both(w.any(isNotFinite), w.apply(Arithmetic::Not, {isBlind})),
      [&] { store(PlainFormula(w, p, head, row).at(feature)); },
      [&] { store({results, record.highest, record.total}); });
}

ir::Value allocateRecords(Plan& plan, const AttentionPlan& p) {
  if (p.pieces == 1) return nullptr;
  ir::Shape shape{p.pieces * p.isInPieces()};
  shape.insert(shape.end(), p.heads.begin(), p.heads.end());
  shape.insert(shape.end(), {p.rows, p.tiling.recordPitch()});
  return plan.layouts.temporary({DType::F32, shape}, rowMajorOrder(shape.size()));
}

Value recordOf(KernelWriter& w, const Head& head, const ir::Value& records, const sym::Expr& piece,
               const sym::Expr& row) {
  sym::Exprs indices = head.scope().resolve(head.headAxes);
  indices.insert(indices.begin(), piece);
  indices.insert(indices.end(), {row, 0});
  const auto [base, offset] = w.addressOf(records, indices);
  return w.offset(base, offset);
}

void launchJoin(Plan& plan, const AttentionPlan& p, const ir::Value& records, const std::string& origin) {
  const auto team =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(divideUp(p.tiling.mostPieces, kRecordsPerThread)));
  const int lanes = resultLanesOf(p);
  const sym::Exprs counts{sym::product(p.heads), p.rows, p.valueFeatures / lanes};
  KernelWriter w(plan);
  const sym::Expr task = w.startTasks(sym::ceilDiv(sym::product(counts) * team, kSmallBlockThreads));
  const sym::Expr thread = w.startThreads(kSmallBlockThreads);
  const Clamped vector =
      clamp(w, sym::floorDiv(task * kSmallBlockThreads + thread, team), sym::product(counts));
  sym::Exprs place = sym::unflatten(vector.position, counts);
  for (size_t i = 0; i < place.size(); ++i) place[i] = w.let("place", place[i], counts[i]);
  const sym::Expr pieces = w.let("pieces", p.pieces, p.tiling.mostPieces + 1);
  w.awaitEarlier();

  const Head head(w, p, place[0]);
  const sym::Expr member = sym::mod(thread, team);
  std::vector<RowRecord> own;
  for (int64_t first = 0; first < p.tiling.mostPieces; first += team) {
    own.push_back(loadRecord(w, p, recordOf(w, head, records, first + member, place[1]), place[2] * lanes,
                             w.allNonNegative({pieces - 1 - first - member})));
  }
  const RowRecord joined = joinRecords(w, own, team);
  w.branch(w.both(vector.valid, w.allNonNegative({-member})),
           [&] { storeResults(w, p, head, place[1], place[2] * lanes, joined); });
  w.launch(fmt::format("pieces of attention joined [{}] x {}", p.rows, counts[0]), {origin}, 0);
}

}  // namespace kiln::schedule::gpu
