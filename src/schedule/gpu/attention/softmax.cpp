#include "schedule/gpu/attention/softmax.h"

#include <cfloat>

#include "schedule/gpu/attention/results.h"

namespace kiln::schedule::gpu {
namespace {

using loop::Arithmetic;
using loop::Value;

/// With a scale in this range, a product overflows just when its score does, and a difference of two only
/// when its weight is 0.
bool mayScaleLate(const AttentionProblem& p) {
  const bool addsFinite = p.op.bias || ((p.op.mask || p.op.hasWindow()) && p.op.hidden != -INFINITY);
  return !addsFinite && p.op.softCap == 0 && p.scale > 0x1p-64 && p.scale <= 1;
}

}  // namespace

OnlineSoftmax::OnlineSoftmax(KernelWriter& writer, const AttentionPlan& plan, const Head& head,
                             WarpTiles& tiles, sym::Expr firstRow, sym::Expr lastRow)
    : w_(writer),
      p_(plan),
      head_(head),
      tiles_(tiles),
      firstRow_(std::move(firstRow)),
      lastRow_(std::move(lastRow)),
      scalesLate_(mayScaleLate(plan)) {
  for (int64_t row = 0; row < tiles_.rowCount(); ++row) {
    rows_.push_back(w_.let("row", sym::min(firstRow_ + tiles_.rowAt(row), lastRow_), p_.rows));
    highest_.push_back(w_.variable(w_.constant({DType::F32}, -FLT_MAX)));
    totals_.push_back(w_.variable(w_.constant({DType::F32}, 0)));
  }
  std::vector<Value> leads;
  for (int lane = 0; lane < tiles_.keyCount(); ++lane)
    leads.push_back(w_.integer({DType::I32}, (tiles_.keyAt(lane) - tiles_.keyAt(0)).offset()));
  keyLeads_ = joinLanes(w_, leads);
}

Value OnlineSoftmax::loadAlongKeys(const ir::Scalar& element, const KeyBlock& block, int64_t row) {
  const int run = tiles_.keyRun();
  const Emitter scope = head_.scope().at(head_.row, rows_[row]);
  std::vector<Value> runs;
  for (int lane = 0; lane < tiles_.keyCount(); lane += run) {
    const sym::Expr key = tiles_.keyAt(lane);
    const Value isPresent = sym::mod(p_.op.keyCount(), run) == 0
                                ? w_.allNonNegative({block.present - 1 - key})
                                : w_.firstLanes(run, block.present - key);
    Emitter point = scope.along({head_.key}, block.first + key, run, {});
    runs.push_back(w_.broadcast(point.loadWhere(loadOf(element), isPresent), run));
  }
  return joinLanes(w_, runs);
}

void OnlineSoftmax::preload(const KeyBlock& block) {
  if (head_.ofMask && !head_.differsByRow(head_.ofMask)) sharedMask_ = loadAlongKeys(head_.ofMask, block, 0);
  if (head_.ofBias && !head_.differsByRow(head_.ofBias)) sharedBias_ = loadAlongKeys(head_.ofBias, block, 0);
}

Value OnlineSoftmax::isInWindow(const KeyBlock& block, int64_t row) {
  return head_.isInWindow(block.first + tiles_.keyAt(0) - head_.placeOf(rows_[row]), keyLeads_);
}

void OnlineSoftmax::changeIf(Value condition, ByRow& scores, const std::function<Value(int64_t)>& change) {
  ByRow variables;
  for (const Value& row : scores) variables.push_back(w_.variable(row));
  w_.branch(condition, [&] {
    for (int64_t row = 0; row < std::ssize(scores); ++row) w_.write(variables[row], change(row));
  });
  for (size_t row = 0; row < scores.size(); ++row) scores[row] = w_.read(variables[row]);
}

ByRow OnlineSoftmax::scoresOf(const KeyBlock& block, ByRow scores) {
  const int64_t blockKeys = p_.tiling.blockKeys();
  for (int64_t row = 0; row < std::ssize(scores); ++row) {
    if (!scalesLate_) scores[row] = head_.scaled(scores[row]);
    if (!head_.ofMask) continue;
    const Value mask = sharedMask_ ? sharedMask_ : loadAlongKeys(head_.ofMask, block, row);
    scores[row] = head_.hiddenUnless(w_.both(mask, isInWindow(block, row)), scores[row]);
  }
  sym::Exprs margins;
  if (p_.op.before) margins.push_back(block.first - head_.placeOf(lastRow_) + *p_.op.before);
  if (p_.op.after) margins.push_back(head_.placeOf(firstRow_) + *p_.op.after - block.first - (blockKeys - 1));
  if (const Value isInside = head_.ofMask ? Value() : w_.allNonNegative(margins)) {
    changeIf(w_.apply(Arithmetic::Not, {isInside}), scores,
             [&](int64_t row) { return head_.hiddenUnless(isInWindow(block, row), scores[row]); });
  }
  for (int64_t row = 0; head_.ofBias && row < std::ssize(scores); ++row) {
    const Value bias = sharedBias_ ? sharedBias_ : loadAlongKeys(head_.ofBias, block, row);
    scores[row] = w_.add(scores[row], w_.cast(DType::F32, bias));
  }
  if (block.count == blockKeys) return scores;
  changeIf(w_.allNonNegative({blockKeys - 1 - block.count}), scores, [&](int64_t row) {
    const Value counts = w_.less(keyLeads_, w_.cast(DType::I32, w_.index(block.count - tiles_.keyAt(0))));
    return w_.select(counts, scores[row], w_.constant({DType::F32}, -INFINITY));
  });
  return scores;
}

void OnlineSoftmax::weigh(const KeyBlock& block, ByRow products) {
  const ByRow scores = scoresOf(block, std::move(products));
  const double rate = scalesLate_ ? p_.scale : 1;
  ByRow weights;
  ByRow decays;
  for (size_t row = 0; row < scores.size(); ++row) {
    const Value before = w_.read(highest_[row]);
    Value highest = before;
    for (int lane = 0; lane < tiles_.keyCount(); ++lane)
      highest = w_.maxQuickly(highest, takeLanes(w_, scores[row], lane));
    highest = w_.warpReduce(Arithmetic::Max, highest, tiles_.sharers());
    decays.push_back(exponentialOf(w_, w_.sub(before, highest), rate, /*keepsDenormals=*/true));
    weights.push_back(exponentialOf(w_, w_.sub(scores[row], highest), rate, !p_.tiling.tensorCores));
    // The total is of the weights as tensor cores round them, so that they still add up to 1.
    const DType factor = p_.tiling.tensorCores ? p_.tiling.values.dtype : DType::F32;
    const Value added = w_.reduceLanes(Arithmetic::Add, w_.cast(DType::F32, w_.cast(factor, weights.back())));
    w_.write(totals_[row], w_.mulAdd(w_.read(totals_[row]), decays.back(), added));
    w_.write(highest_[row], highest);
  }
  tiles_.prepareMix(weights, decays);
}

Value OnlineSoftmax::highestScore(int64_t row) {
  return scalesLate_ ? head_.scaled(w_.read(highest_[row])) : w_.read(highest_[row]);
}

Value OnlineSoftmax::leastHighest() {
  Value least = highestScore(0);
  for (int64_t row = 1; row < tiles_.rowCount(); ++row)
    least = w_.apply(Arithmetic::Min, {least, highestScore(row)});
  return least;
}

std::pair<Value, Value> OnlineSoftmax::statisticsOf(int64_t row) {
  return {highestScore(row), w_.warpReduce(Arithmetic::Add, w_.read(totals_[row]), tiles_.sharers())};
}

}  // namespace kiln::schedule::gpu
