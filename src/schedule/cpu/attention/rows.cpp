#include "schedule/cpu/attention/rows.h"

#include <algorithm>

#include "schedule/cpu/tile.h"
#include "schedule/estimate.h"

namespace kiln::schedule::cpu {
namespace {

using loop::Arithmetic;
using loop::Value;

/// Sums start from zero this often, so that a term is not rounded against the total of a long row.
constexpr int64_t kKeysInPartialSum = 256;

class RowWriter {
 public:
  RowWriter(KernelWriter& writer, const AttentionPlan& plan, const Head& head, sym::Exprs rows,
            std::vector<Value> isWanted)
      : w_(writer),
        p_(plan),
        head_(head),
        rows_(std::move(rows)),
        isWanted_(std::move(isWanted)),
        lanes_(w_.machine().lanes(DType::F32)),
        pitch_(sym::ceilDiv(plan.op.keyCount(), lanes_) * lanes_),
        scores_(w_.reserveScratch(DType::F32, std::ssize(rows_) * pitch_)) {}

  void write() {
    head_.runsAlong(head_.ofKeys, head_.key) ? multiplyAlongKeys() : multiplyAlongFeatures();
    for (size_t i = 0; i < rows_.size(); ++i) w_.branch(isWanted_[i], [&] { weigh(i); });
    const int64_t vectors = std::max<int64_t>(w_.machine().vectorRegisters / 2 / std::ssize(rows_), 1);
    const int64_t width = vectors * lanes_;
    w_.repeat("features", p_.valueFeatures / width, [&](const sym::Expr& i) { mix(i * width, width); });
    if (const int64_t rest = p_.valueFeatures % width) mix(p_.valueFeatures - rest, rest);
  }

 private:
  Value real(double number) { return w_.constant({DType::F32, lanes_}, number); }
  Value scoresOf(size_t row) { return w_.offset(scores_, static_cast<int64_t>(row) * pitch_); }
  std::vector<Value> zeros(size_t count) {
    std::vector<Value> variables;
    for (size_t i = 0; i < count; ++i) variables.push_back(w_.variable(real(0)));
    return variables;
  }
  void addProduct(Value sum, Value a, Value b) { w_.write(sum, w_.mulAdd(a, b, w_.read(sum))); }

  void multiplyAlongFeatures() {
    w_.repeat("key", head_.keyCount(), [&](const sym::Expr& key) {
      const std::vector<Value> sums = zeros(rows_.size());
      for (int64_t first = 0; first < p_.keyFeatures; first += lanes_) {
        const Value isFeature = w_.firstLanes(lanes_, p_.keyFeatures - first);
        Emitter features =
            head_.scope().at(head_.key, key).along({head_.keyFeature}, first, lanes_, isFeature);
        // An element that all features share would fill the spare lanes too.
        const auto only = [&](Value x) { return isFeature ? w_.select(isFeature, x, real(0)) : x; };
        const Value ofKey = only(features.emit(head_.ofKeys));
        for (size_t i = 0; i < rows_.size(); ++i)
          addProduct(sums[i], only(features.at(head_.row, rows_[i]).emit(head_.ofQueries)), ofKey);
      }
      for (size_t i = 0; i < rows_.size(); ++i)
        w_.store(scoresOf(i), key, w_.reduceLanes(Arithmetic::Add, w_.read(sums[i])));
    });
  }

  void multiplyAlongKeys() {
    forEachVector(w_, {head_.keyCount(), lanes_}, 1, [&](const sym::Expr& first, Value isKey) {
      const std::vector<Value> sums = zeros(rows_.size());
      w_.repeat("feature", p_.keyFeatures, [&](const sym::Expr& feature) {
        const Emitter point = head_.scope().at(head_.keyFeature, feature);
        const Value ofKeys = point.along({head_.key}, first, lanes_, isKey).emit(head_.ofKeys);
        for (size_t i = 0; i < rows_.size(); ++i)
          addProduct(sums[i], point.at(head_.row, rows_[i]).emit(head_.ofQueries), ofKeys);
      });
      for (size_t i = 0; i < rows_.size(); ++i) w_.store(scoresOf(i), first, w_.read(sums[i]));
    });
  }

  /// Replaces each vector of a row's scores, and gives their combination by `op`.
  Value mapScores(size_t row, Arithmetic op,
                  const std::function<Value(const sym::Expr&, Value, Value)>& map) {
    const Value scores = scoresOf(row);
    const Value identity = real(op == Arithmetic::Max ? -INFINITY : 0);
    const Value all = w_.variable(identity);
    forEachVector(w_, {head_.keyCount(), lanes_}, 1, [&](const sym::Expr& first, Value isKey) {
      const Value mapped = map(first, isKey, w_.load(scores, first, lanes_, isKey));
      w_.store(scores, first, mapped);
      w_.write(all, w_.apply(op, {w_.read(all), isKey ? w_.select(isKey, mapped, identity) : mapped}));
    });
    return w_.reduceLanes(op, w_.read(all));
  }

  void weigh(size_t row) {
    const Emitter point = head_.scope().at(head_.row, rows_[row]);
    const Value highest =
        mapScores(row, Arithmetic::Max, [&](const sym::Expr& first, Value isKey, Value product) {
          Emitter keys = point.along({head_.key}, first, lanes_, isKey);
          const Value isInWindow =
              head_.isInWindow(first - head_.placeOf(rows_[row]), w_.iota({DType::I32, lanes_}));
          const Value mask = head_.ofMask ? keys.emit(head_.ofMask) : Value();
          const Value bias = head_.ofBias ? keys.emit(head_.ofBias) : Value();
          return head_.score(product, isInWindow, mask, bias);
        });
    const Value total = mapScores(row, Arithmetic::Add, [&](const sym::Expr&, Value, Value score) {
      return w_.apply(Arithmetic::Exp, {w_.sub(score, highest)});
    });
    const Value isBlind = w_.apply(Arithmetic::Equal, {highest, w_.constant({DType::F32}, -INFINITY)});
    const Value isZero = p_.op.guard == ops::Attention::Guard::Nan     ? isNotFinite(w_, total)
                         : p_.op.guard == ops::Attention::Guard::Blind ? isBlind
                                                                       : Value();
    const Value factor = w_.apply(Arithmetic::Div, {w_.constant({DType::F32}, 1), total});
    mapScores(row, Arithmetic::Add, [&](const sym::Expr&, Value, Value power) {
      return isZero ? w_.select(isZero, real(0), w_.mul(power, factor)) : w_.mul(power, factor);
    });
    head_.storeLogSum(point, highest, w_.select(isBlind, w_.constant({DType::F32}, 0), total));
  }

  void mix(const sym::Expr& firstFeature, int64_t features) {
    const auto vectors = static_cast<size_t>(divideUp(features, lanes_));
    const auto featuresOf = [&](size_t vector) {
      const int64_t first = static_cast<int64_t>(vector) * lanes_;
      return head_.scope().along({head_.valueFeature}, firstFeature + first, lanes_,
                                 w_.firstLanes(lanes_, features - first));
    };
    const sym::Expr& keys = head_.keyCount();
    const std::vector<Value> totals = zeros(rows_.size() * vectors);
    w_.repeat("part", sym::ceilDiv(keys, kKeysInPartialSum), [&](const sym::Expr& part) {
      const std::vector<Value> sums = zeros(totals.size());
      const sym::Expr first = part * kKeysInPartialSum;
      w_.repeat("key", first, sym::min(first + kKeysInPartialSum, keys), keys, [&](const sym::Expr& key) {
        std::vector<Value> values;
        for (size_t v = 0; v < vectors; ++v)
          values.push_back(featuresOf(v).at(head_.key, key).emit(head_.ofValues));
        for (size_t i = 0; i < sums.size(); ++i)
          addProduct(sums[i], w_.load(scoresOf(i / vectors), key), values[i % vectors]);
      });
      for (size_t i = 0; i < sums.size(); ++i)
        w_.write(totals[i], w_.add(w_.read(totals[i]), w_.read(sums[i])));
    });
    for (size_t i = 0; i < rows_.size(); ++i) {
      w_.branch(isWanted_[i], [&] {
        for (size_t v = 0; v < vectors; ++v)
          head_.storeResult(featuresOf(v).at(head_.row, rows_[i]), w_.read(totals[i * vectors + v]));
      });
    }
  }

  KernelWriter& w_;
  const AttentionPlan& p_;
  const Head& head_;
  sym::Exprs rows_;
  std::vector<Value> isWanted_;
  int lanes_;
  sym::Expr pitch_;
  /// [row][key]
  Value scores_;
};

}  // namespace

void attendByRows(KernelWriter& w, const AttentionPlan& plan, const Head& head, const AxisRange& band,
                  Value lost) {
  w.repeat("rows", sym::ceilDiv(band.count, plan.rowsTogether), [&](const sym::Expr& chunk) {
    sym::Exprs rows;
    std::vector<Value> isWanted;
    Value isAnyWanted = w.integer({DType::Bool}, 0);
    for (int64_t i = 0; i < plan.rowsTogether; ++i) {
      rows.push_back(w.let("row", band.at(chunk * plan.rowsTogether + i), plan.rows));
      isWanted.push_back(isNotFinite(w, w.load(lost, rows.back() - band.first)));
      isAnyWanted = w.apply(Arithmetic::Or, {isAnyWanted, isWanted.back()});
    }
    w.branch(isAnyWanted, [&] { RowWriter(w, plan, head, rows, isWanted).write(); });
  });
}

}  // namespace kiln::schedule::cpu
