#include "schedule/cpu/attention/row_products.h"

#include <algorithm>

#include "schedule/estimate.h"

namespace kiln::schedule::cpu {
namespace {

using loop::Arithmetic;
using loop::Value;

/// Sums start from zero this often, so that a term is not rounded against the total of a long row.
constexpr int64_t kKeysInPartialSum = 256;
/// Each pass fetches what the next will read. Some of those requests are dropped, so it also fetches its own.
constexpr int64_t kKeysAhead = 16;
/// A vector of keys is written out whole only up to this many vectors of features.
constexpr int64_t kMostUnrolledVectors = 16;

std::vector<Value> zeroVariables(KernelWriter& w, size_t count, int lanes) {
  std::vector<Value> variables;
  for (size_t i = 0; i < count; ++i) variables.push_back(w.variable(w.constant({DType::F32, lanes}, 0)));
  return variables;
}

}  // namespace

RowProducts::RowProducts(KernelWriter& writer, const AttentionPlan& plan, const Head& head, sym::Exprs rows,
                         AxisRange keys, const sym::Expr& mostKeys, bool runsSeldom)
    : w_(writer),
      p_(plan),
      head_(head),
      rows_(std::move(rows)),
      keys_(std::move(keys)),
      runsSeldom_(runsSeldom),
      lanes_(w_.machine().lanes(DType::F32)),
      pitch_(sym::ceilDiv(mostKeys, lanes_) * lanes_),
      scores_(w_.reserveScratch(DType::F32, std::ssize(rows_) * pitch_)),
      queries_(w_.reserveScratch(DType::F32, std::ssize(rows_) * roundUp(p_.keyFeatures, lanes_))) {}

Prefetch RowProducts::ahead(const ir::Scalar& element, const sym::Expr& feature,
                            const sym::Expr& firstKey) const {
  Prefetch source = runsSeldom_ ? Prefetch() : sourceFrom(w_, head_, element, feature, firstKey);
  source.perStep = source.rowLength;
  return source;
}

void RowProducts::multiply() {
  if (head_.runsAlong(head_.ofKeys, head_.key)) return multiplyAlongKeys();
  const int64_t vectors = divideUp(p_.keyFeatures, lanes_);
  for (int64_t i = 0; i < std::ssize(rows_); ++i) {
    forEachVector(w_, {p_.keyFeatures, lanes_}, 1, [&](const sym::Expr& first, Value isFeature) {
      const Value query = head_.scope()
                              .at(head_.row, rows_[i])
                              .along({head_.keyFeature}, first, lanes_, isFeature)
                              .emit(head_.ofQueries);
      w_.store(queries_, i * vectors * lanes_ + first,
               isFeature ? w_.select(isFeature, query, real(0)) : w_.broadcast(query, lanes_));
    });
  }
  if (runsSeldom_ || vectors > kMostUnrolledVectors) {
    w_.repeat("key", keys_.count, [&](const sym::Expr& key) {
      const std::vector<Value> products = productsWith(key);
      for (size_t i = 0; i < rows_.size(); ++i)
        w_.store(scoresOf(i), key, w_.reduceLanes(Arithmetic::Add, products[i]));
    });
    return;
  }
  forEachVector(w_, {keys_.count, lanes_}, 1, [&](const sym::Expr& first, Value isKey) {
    const auto keyAt = [&](int64_t i) { return isKey ? sym::min(first + i, keys_.count - 1) : first + i; };
    const std::vector<Value> products = productsSideBySide(keyAt, 0, lanes_);
    for (size_t i = 0; i < rows_.size(); ++i) w_.store(scoresOf(i), first, products[i]);
  });
}

/// For each row, a vector whose lanes add up to its product with the key.
std::vector<Value> RowProducts::productsWith(const sym::Expr& key) {
  ahead(head_.ofValues, head_.valueFeature, keys_.first + key).issue(w_, 0, 1);
  ahead(head_.ofKeys, head_.keyFeature, keys_.first + key + kKeysAhead).issue(w_, 0, 1);
  std::vector<Value> sums(rows_.size());
  for (int64_t first = 0; first < p_.keyFeatures; first += lanes_) {
    const Value isFeature = w_.firstLanes(lanes_, p_.keyFeatures - first);
    Value ofKey = head_.scope()
                      .at(head_.key, keys_.first + key)
                      .along({head_.keyFeature}, first, lanes_, isFeature)
                      .emit(head_.ofKeys);
    // An element that all features share would fill the spare lanes too.
    if (isFeature) ofKey = w_.select(isFeature, ofKey, real(0));
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const Value query = w_.load(queries_, i * roundUp(p_.keyFeatures, lanes_) + first, lanes_);
      sums[i] = sums[i] ? w_.mulAdd(query, ofKey, sums[i]) : w_.mul(query, ofKey);
    }
  }
  return sums;
}

/// For each row, a vector in which the lanes that are k modulo `count` add up to the product with key
/// `first` + k. Joining two halves takes two shuffles, which is far less than adding up each key's lanes.
std::vector<Value> RowProducts::productsSideBySide(const std::function<sym::Expr(int64_t)>& keyAt,
                                                   int64_t first, int64_t count) {
  if (count == 1) return productsWith(keyAt(first));
  const int64_t half = count / 2;
  std::vector<Value> sums = productsSideBySide(keyAt, first, half);
  const std::vector<Value> later = productsSideBySide(keyAt, first + half, half);
  std::vector<int64_t> own;
  std::vector<int64_t> across;
  for (int64_t lane = 0; lane < lanes_; ++lane) {
    own.push_back((lane & half) == 0 ? lane : lanes_ + lane);
    across.push_back(own.back() ^ half);
  }
  for (size_t i = 0; i < sums.size(); ++i) {
    const Value straight = w_.shuffle(sums[i], later[i], own);
    sums[i] = w_.add(straight, w_.shuffle(sums[i], later[i], across));
  }
  return sums;
}

void RowProducts::multiplyAlongKeys() {
  forEachVector(w_, {keys_.count, lanes_}, 1, [&](const sym::Expr& first, Value isKey) {
    const std::vector<Value> sums = zeroVariables(w_, rows_.size(), lanes_);
    w_.repeat("feature", p_.keyFeatures, [&](const sym::Expr& feature) {
      const Emitter point = head_.scope().at(head_.keyFeature, feature);
      const Value ofKeys = point.along({head_.key}, keys_.first + first, lanes_, isKey).emit(head_.ofKeys);
      for (size_t i = 0; i < rows_.size(); ++i) {
        const Value query = point.at(head_.row, rows_[i]).emit(head_.ofQueries);
        w_.write(sums[i], w_.mulAdd(query, ofKeys, w_.read(sums[i])));
      }
    });
    for (size_t i = 0; i < rows_.size(); ++i) w_.store(scoresOf(i), first, w_.read(sums[i]));
  });
}

Value RowProducts::combine(size_t row, Arithmetic op,
                           const std::function<Value(const sym::Expr&, Value, Value)>& function) {
  const Value scores = scoresOf(row);
  const Value identity = real(op == Arithmetic::Max ? -INFINITY : 0);
  const Value all = w_.variable(identity);
  forEachVector(w_, {keys_.count, lanes_}, 1, [&](const sym::Expr& first, Value isKey) {
    const Value mapped = function(keys_.first + first, isKey, w_.load(scores, first, lanes_, isKey));
    w_.store(scores, first, mapped);
    w_.write(all, w_.apply(op, {w_.read(all), isKey ? w_.select(isKey, mapped, identity) : mapped}));
  });
  return w_.reduceLanes(op, w_.read(all));
}

Value RowProducts::finishScores(size_t row) {
  const Emitter point = head_.scope().at(head_.row, rows_[row]);
  return combine(row, Arithmetic::Max, [&](const sym::Expr& first, Value isKey, Value product) {
    Emitter keys = point.along({head_.key}, first, lanes_, isKey);
    const Value isInWindow =
        head_.isInWindow(first - head_.placeOf(rows_[row]), w_.iota({DType::I32, lanes_}));
    const Value mask = head_.ofMask ? keys.emit(head_.ofMask) : Value();
    const Value bias = head_.ofBias ? keys.emit(head_.ofBias) : Value();
    return head_.score(product, isInWindow, mask, bias);
  });
}

Value RowProducts::map(size_t row, const std::function<Value(Value)>& function) {
  return combine(row, Arithmetic::Add,
                 [&](const sym::Expr&, Value, Value number) { return function(number); });
}

void RowProducts::mix(const std::function<void(size_t, const Sums&)>& take) {
  const int64_t vectors = std::max<int64_t>(w_.machine().vectorRegisters / 2 / std::ssize(rows_), 1);
  const int64_t width = vectors * lanes_;
  w_.repeat("features", p_.valueFeatures / width,
            [&](const sym::Expr& i) { mixFeatures(i * width, width, take); });
  if (const int64_t rest = p_.valueFeatures % width) mixFeatures(p_.valueFeatures - rest, rest, take);
}

void RowProducts::mixFeatures(const sym::Expr& firstFeature, int64_t features,
                              const std::function<void(size_t, const Sums&)>& take) {
  const int64_t vectors = divideUp(features, lanes_);
  const sym::Expr& keys = keys_.count;
  const std::vector<Value> totals = zeroVariables(w_, rows_.size() * vectors, lanes_);
  w_.repeat("part", sym::ceilDiv(keys, kKeysInPartialSum), [&](const sym::Expr& part) {
    const std::vector<Value> sums = zeroVariables(w_, totals.size(), lanes_);
    const sym::Expr first = part * kKeysInPartialSum;
    w_.repeat("key", first, sym::min(first + kKeysInPartialSum, keys), keys, [&](const sym::Expr& key) {
      ahead(head_.ofKeys, head_.keyFeature, keys_.first + pitch_ + key).issue(w_, 0, 1);
      ahead(head_.ofValues, head_.valueFeature, keys_.first + key + kKeysAhead).issue(w_, 0, 1);
      std::vector<Value> values;
      for (int64_t start = 0; start < features; start += lanes_) {
        values.push_back(head_.scope()
                             .at(head_.key, keys_.first + key)
                             .along({head_.valueFeature}, firstFeature + start, lanes_,
                                    w_.firstLanes(lanes_, features - start))
                             .emit(head_.ofValues));
      }
      for (size_t i = 0; i < sums.size(); ++i)
        w_.write(sums[i],
                 w_.mulAdd(w_.load(scoresOf(i / vectors), key), values[i % vectors], w_.read(sums[i])));
    });
    for (size_t i = 0; i < sums.size(); ++i)
      w_.write(totals[i], w_.add(w_.read(totals[i]), w_.read(sums[i])));
  });
  for (size_t i = 0; i < rows_.size(); ++i) {
    Sums ofRow;
    for (int64_t v = 0; v < vectors; ++v)
      ofRow.emplace_back(firstFeature + v * lanes_, w_.read(totals[i * vectors + v]));
    take(i, ofRow);
  }
}

}  // namespace kiln::schedule::cpu
