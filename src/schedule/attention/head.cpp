#include "schedule/attention/head.h"

#include <algorithm>

#include "ops/common/broadcast.h"

namespace kiln::schedule {
namespace {

using loop::Arithmetic;
using loop::Value;

/// Distances are held to this in 32-bit lanes, which changes no comparison.
constexpr int64_t kFarthestInLanes = 1 << 30;

sym::Exprs followedBy(sym::Exprs indices, const sym::Exprs& more) {
  indices.insert(indices.end(), more.begin(), more.end());
  return indices;
}

/// A number that is read from memory, brought into a range.
sym::Expr letClamped(KernelWriter& w, Emitter scope, const ir::Scalar& number, const sym::Expr& lowest,
                     const sym::Expr& highest) {
  const ir::Scalar least = ir::indexValue(lowest);
  const Value clamped = scope.emit(min(max(number, least), ir::indexValue(highest)) - least);
  return w.let("number", clamped, highest - lowest + 1) + lowest;
}

}  // namespace

HeadElements::HeadElements(const AttentionProblem& problem)
    : headAxes(ir::makeAxes(problem.heads, "head")),
      row(sym::index("row", problem.rows)),
      key(sym::index("key", problem.op.keyCount())),
      keyFeature(sym::index("feature", problem.keyFeatures)),
      valueFeature(sym::index("feature", problem.valueFeatures)),
      rowIndices(headAxes) {
  const ops::Attention& op = problem.op;
  rowIndices.back() = headAxes.back() * problem.group + sym::mod(row, problem.group);
  rowIndices.push_back(sym::floorDiv(row, problem.group));
  const auto elementOf = [](const ir::Value& x, const sym::Exprs& indices, DType dtype = DType::F32) {
    return x ? cast(dtype, ops::loadBroadcast(x, indices)) : ir::Scalar();
  };
  ofQueries = elementOf(op.queries, followedBy(rowIndices, {keyFeature}));
  ofKeys = elementOf(op.keys, followedBy(headAxes, {key, keyFeature}));
  ofValues = elementOf(op.values, followedBy(headAxes, {key, valueFeature}));
  ofMask = elementOf(op.mask, followedBy(rowIndices, {key}));
  ofBias = elementOf(op.bias, followedBy(rowIndices, {key}));
  const sym::Exprs batch(headAxes.begin(), headAxes.end() - 1);
  ofLengths = elementOf(op.lengths, batch, DType::I64);
  ofOffset = elementOf(op.offset, batch, DType::I64);
}

Head::Head(KernelWriter& writer, const AttentionProblem& problem, const sym::Expr& number)
    : HeadElements(problem), w_(writer), p_(problem), scope_(writer), keyCount_(problem.op.keyCount()) {
  const sym::Exprs place = sym::unflatten(number, problem.heads);
  for (size_t i = 0; i < place.size(); ++i)
    scope_ = scope_.at(headAxes[i], w_.let("head", place[i], problem.heads[i]));
  if (ofLengths) keyCount_ = letClamped(w_, scope_, ofLengths, 0, keyCount_);
  if (ofOffset && problem.op.hasWindow())
    offset_ = letClamped(w_, scope_, ofOffset, -kFarthestPlace, kFarthestPlace);
}

sym::Expr Head::offsetOf(const ir::Scalar& element) const {
  return w_.layouts()[loadOf(element)->tensor].offsetOf(loadOf(element)->indices);
}

Value Head::isInWindow(const sym::Expr& lead, Value laneLead) const {
  const auto limit = [&](const sym::Expr& distance) {
    return w_.cast(DType::I32,
                   w_.index(sym::max(sym::min(distance - lead, kFarthestInLanes), -kFarthestInLanes)));
  };
  const auto& [before, after] = std::tie(p_.op.before, p_.op.after);
  return w_.both(before ? w_.apply(Arithmetic::LessEqual, {limit(-*before), laneLead}) : Value(),
                 after ? w_.apply(Arithmetic::LessEqual, {laneLead, limit(*after)}) : Value());
}

Value Head::scaled(Value product) const {
  const auto times = [&](Value x, double factor) { return w_.mul(x, w_.constant({DType::F32}, factor)); };
  const double cap = p_.op.softCap;
  const Value score = p_.scale == 1 ? product : times(product, p_.scale);
  return cap > 0 ? times(w_.apply(Arithmetic::Tanh, {times(score, 1 / cap)}), cap) : score;
}

Value Head::hiddenUnless(Value isSeen, Value score) const {
  if (!isSeen) return score;
  const Value hidden = w_.constant({DType::F32}, p_.op.hidden);
  return w_.select(isSeen, score, p_.op.fills ? hidden : w_.add(score, hidden));
}

Value Head::score(Value product, Value isInWindow, Value mask, Value bias) const {
  const Value isSeen = w_.both(isInWindow, mask ? w_.less(w_.constant({DType::F32}, 0), mask) : Value());
  const Value score = hiddenUnless(isSeen, scaled(product));
  return bias ? w_.add(score, bias) : score;
}

Emitter Head::atValues(const sym::Expr& rowNumber, const sym::Expr& first, int lanes) const {
  return scope_.at(row, rowNumber)
      .along({valueFeature}, first, lanes, w_.firstLanes(lanes, p_.valueFeatures - first));
}

void Head::storeResult(Emitter point, Value result) const {
  const ir::Value& tensor = p_.results[0];
  point.store(tensor, followedBy(rowIndices, {valueFeature}), w_.cast(tensor->type.dtype, result));
}

void Head::storeLogSum(Emitter point, Value highest, Value total) const {
  if (!p_.op.givesLogSum) return;
  const Value zero = w_.constant({DType::F32}, 0);
  const Value logSum = w_.add(highest, w_.apply(Arithmetic::Log, {total}));
  point.store(p_.results[1], rowIndices, w_.select(w_.apply(Arithmetic::Equal, {total, zero}), zero, logSum));
}

const ir::Scalar& loadOf(const ir::Scalar& element) {
  return element->tensor ? element : element->operands[0];
}

}  // namespace kiln::schedule
