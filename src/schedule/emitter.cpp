#include "schedule/emitter.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "loop/wide_math.h"
#include "schedule/anchor.h"
#include "schedule/quick_rounding.h"
#include "support/error.h"
#include "sym/bounds.h"

namespace kiln::schedule {
namespace {

using ir::Arithmetic;
using loop::Value;
using Kind = ir::ScalarNode::Kind;

/// Turns a division by an ordinary constant into a multiplication, which may differ in the last place.
ir::Scalar withoutDivision(const ir::Scalar& node) {
  if (node->kind != Kind::Apply || node->op != Arithmetic::Div || node.dtype() != DType::F32) return node;
  const ir::Scalar& divisor = node->operands[1];
  const bool ordinary =
      divisor->kind == Kind::Constant && std::abs(divisor->real) > 1e-30 && std::abs(divisor->real) < 1e30;
  return ordinary ? node->operands[0] * (1 / divisor->real) : node;
}

bool fitsInt32(const sym::Expr& expr) {
  const sym::Range range = sym::rangeOf(expr);
  if (range.lowest < INT32_MIN || range.highest > INT32_MAX) return false;
  return std::ranges::all_of(expr.terms(), [](const sym::Term& term) {
    return std::ranges::all_of(term.factors, [](const sym::AtomRef& atom) {
      return atom->isSymbol() || (fitsInt32(atom->left) && fitsInt32(atom->right));
    });
  });
}

bool fitsFloats(const sym::Expr& expr) {
  const sym::Range range = sym::rangeOf(expr);
  return range.lowest > -loop::kLargestExactDividend && range.highest < loop::kLargestExactDividend;
}

}  // namespace

void Emitter::define(const sym::Expr& axis, const sym::Expr& value) {
  if (values_.contains(axis)) {
    std::erase_if(known_, [&](const auto& entry) { return freeSymbols(entry.second.node).contains(axis); });
  }
  values_[axis] = value;
}

Emitter Emitter::at(const sym::Expr& axis, const sym::Expr& value) const {
  return at(sym::Substitution{{axis, value}});
}

Emitter Emitter::at(const sym::Exprs& axes, const sym::Expr& flatPosition) const {
  const sym::Exprs digits = sym::unflatten(flatPosition, resolve(sym::extentsOf(axes)));
  Emitter inner = *this;
  for (size_t i = 0; i < axes.size(); ++i) inner.define(axes[i], digits[i]);
  return inner;
}

Emitter Emitter::at(const sym::Substitution& values) const {
  Emitter inner = *this;
  for (const auto& [axis, value] : values) inner.define(axis, value);
  return inner;
}

Emitter Emitter::along(const sym::Exprs& axes, const sym::Expr& start, int lanes, Value mask) const {
  Emitter vector = *this;
  vector.lanes_ = lanes;
  vector.lane_ = lanes == 1 ? 0 : sym::index("lane", lanes);
  vector.mask_ = mask;
  vector.firstLaneIsActive_ = true;
  return vector.at(axes, start + vector.lane_);
}

Emitter Emitter::atMerged(const MergedAxis& merged, const sym::Expr& position) const {
  Emitter inner = *this;
  for (const sym::Expr& axis : merged.axes) inner.define(axis, axis == merged.innermost() ? position : 0);
  return inner;
}

Emitter Emitter::atMerged(std::span<const MergedAxis> loops, const sym::Expr& flatPosition) const {
  sym::Exprs extents;
  for (const MergedAxis& loop : loops) extents.push_back(loop.extent);
  const sym::Exprs positions = sym::unflatten(flatPosition, extents);
  Emitter inner = *this;
  for (size_t i = 0; i < loops.size(); ++i) inner = inner.atMerged(loops[i], positions[i]);
  return inner;
}

Emitter Emitter::alongMerged(const MergedAxis& merged, const sym::Expr& start, int lanes, Value mask) const {
  const Emitter vector = along({}, 0, lanes, mask);
  return vector.atMerged(merged, start + vector.lane_);
}

sym::Expr Emitter::resolve(const sym::Expr& index) const {
  return sym::recombine(sym::substitute(index, values_));
}

sym::Exprs Emitter::resolve(const sym::Exprs& indices) const {
  sym::Exprs resolved;
  for (const sym::Expr& index : indices) resolved.push_back(resolve(index));
  return resolved;
}

bool Emitter::varies(const sym::Expr& resolved) const {
  if (lanes_ == 1) return false;
  return dependsOn(resolved, lane_) || std::ranges::any_of(laneIndices_, [&](const auto& entry) {
           return dependsOn(resolved, entry.first);
         });
}

bool Emitter::varies(const ir::Scalar& node) const {
  return lanes_ > 1 &&
         std::ranges::any_of(freeSymbols(node), [&](const sym::Expr& s) { return varies(resolve(s)); });
}

Value Emitter::emitIndex(const sym::Expr& resolved) {
  return emitIndex(resolved, fitsInt32(resolved) ? DType::I32 : DType::I64);
}

Value Emitter::emitIndex(const sym::Expr& resolved, DType dtype) {
  KernelWriter& w = *writer_;
  sym::Expr uniform = resolved;
  Value sum;
  for (const sym::Term& term : resolved.terms()) {
    const sym::Expr part({term}, 0);
    if (!varies(part)) continue;
    uniform = uniform - part;
    Value product = w.integer({dtype}, term.coefficient);
    for (const sym::AtomRef& factor : term.factors) product = w.mul(emitAtom(factor, dtype), product);
    sum = sum ? w.add(sum, product) : product;
  }
  const Value base = w.cast(dtype, w.index(uniform));
  return sum ? w.add(sum, base) : base;
}

Value Emitter::emitAtom(const sym::AtomRef& atom, DType dtype) {
  KernelWriter& w = *writer_;
  const sym::Expr expr(atom);
  if (!varies(expr)) return emitIndex(expr, dtype);
  if (expr == lane_) return w.iota({dtype, lanes_});
  if (atom->isSymbol()) return w.cast(dtype, laneIndices_.at(expr));
  const Value left = emitIndex(atom->left, dtype);
  const Value right = emitIndex(atom->right, dtype);
  if (atom->kind == sym::Atom::Kind::Min) return w.apply(Arithmetic::Min, {left, right});
  if (atom->kind == sym::Atom::Kind::Max) return w.apply(Arithmetic::Max, {left, right});
  const bool wantsRest = atom->kind == sym::Atom::Kind::Mod;
  const Arithmetic op = wantsRest ? Arithmetic::Rem : Arithmetic::Div;
  // A CPU has no vector instruction to divide integers, nor one for the upper half of a 64-bit product.
  const bool multiplies =
      atom->right.isConstant() &&
      (dtype == DType::I32 || std::has_single_bit(static_cast<uint64_t>(atom->right.offset())));
  if (!w.machine().gpu && !multiplies && fitsFloats(atom->left) && fitsFloats(atom->right))
    return loop::divideAsFloats(w, op, left, right, loop::Rounding::Down);
  const Value truncated = w.apply(op, {left, right});
  if (sym::provesNonNegative(atom->left) && sym::provesNonNegative(atom->right)) return truncated;
  const Value zero = w.integer({dtype}, 0);
  const Value rest = w.apply(Arithmetic::Rem, {left, right});
  const Value inexact = w.apply(Arithmetic::Not, {w.apply(Arithmetic::Equal, {rest, zero})});
  const Value roundedUp = w.both(inexact, w.less(w.apply(Arithmetic::Xor, {rest, right}), zero));
  return w.select(roundedUp, w.add(truncated, wantsRest ? right : w.integer({dtype}, -1)), truncated);
}

Value Emitter::emitUnderMask(const ir::Scalar& node, Value mask) {
  if (node->kind == Kind::Constant) return emit(node);
  KernelWriter& w = *writer_;
  Emitter masked = *this;
  masked.mask_ = w.both(mask_, mask);
  masked.firstLaneIsActive_ = false;
  // A load that is the same in all lanes has no mask, and is valid only if some lane wants it.
  const Value result = w.variable(w.constant({node.dtype(), lanes_}, 0));
  w.branch(w.any(masked.mask_), [&] { w.write(result, masked.emit(node)); });
  return w.read(result);
}

/// `holds` differs from lane to lane.
Value Emitter::emitChoice(const ir::Scalar& node, Value holds) {
  KernelWriter& w = *writer_;
  const ir::Scalar& otherwise = node->operands[1];
  // A mask is all that a plain load needs.
  if (const auto factor = matchFactor(node);
      factor && locate(factor->load->tensor, factor->load->indices).perLane != 0) {
    return w.select(holds, w.cast(node.dtype(), loadWhere(factor->load, holds)), emit(otherwise));
  }
  const Value first = emitUnderMask(node->operands[0], holds);
  return w.select(holds, first, emitUnderMask(otherwise, w.apply(Arithmetic::Not, {holds})));
}

Value Emitter::emitWhen(const ir::Scalar& node) {
  KernelWriter& w = *writer_;
  const ir::Scalar& then = node->operands[0];
  const ir::Scalar& otherwise = node->operands[1];
  Value inAllLanes;
  Value inEachLane;
  for (const sym::Expr& condition : resolve(node->indices)) {
    if (sym::provesLess(condition, 0)) return emit(otherwise);
    if (sym::provesNonNegative(condition)) continue;
    const Value slack = emitIndex(condition);
    Value& holds = slack.type.lanes == 1 ? inAllLanes : inEachLane;
    holds = w.both(holds, w.less(w.integer({slack.type.dtype}, -1), slack));
  }
  if (inEachLane && (!inAllLanes || w.machine().gpu || otherwise->kind != Kind::Constant))
    return emitChoice(node, w.both(inAllLanes, inEachLane));
  if (!inAllLanes) return emit(then);
  // Without a branch around each, a GPU thread has many loads on their way at once.
  if (const auto factor = w.machine().gpu ? matchFactor(node) : std::nullopt)
    return w.select(inAllLanes, w.cast(node.dtype(), loadWhere(factor->load, inAllLanes)), emit(otherwise));
  const Value result = w.variable(w.constant({node.dtype(), varies(node) ? lanes_ : 1}, 0));
  w.branch(
      inAllLanes,
      [&] {
        w.write(result, inEachLane ? Emitter(*this).emitChoice(node, inEachLane) : Emitter(*this).emit(then));
      },
      [&] { w.write(result, Emitter(*this).emit(otherwise)); });
  return w.read(result);
}

Emitter Emitter::bound(const sym::Expr& index, Value value, const std::string& origin) {
  KernelWriter& w = *writer_;
  const sym::Expr extent = resolve(sym::extentOf(index));
  const Value limit = emitIndex(extent, DType::I64);
  Value outside =
      w.apply(Arithmetic::Or, {w.less(value, w.index(0)), w.apply(Arithmetic::LessEqual, {limit, value})});
  if (w.machine().gpu) value = w.select(outside, w.index(0), value);
  if (outside.type.lanes > 1) outside = w.any(w.both(mask_, outside));
  const std::string axis = extent.isConstant() ? fmt::format(" for an axis of size {}", extent) : "";
  w.faultIf(outside, w.addFault(fmt::format("node {} has an index out of range{}", quote(origin), axis)));
  if (value.type.lanes == 1) return at(index, w.let("found", value, extent));
  const sym::Expr perLane = sym::index("found", extent);
  Emitter inner = at(index, perLane);
  inner.laneIndices_[perLane] = value;
  return inner;
}

sym::Exprs Emitter::boundConditions(const sym::Expr& index) const {
  return writer_->machine().gpu ? sym::Exprs{sym::extentOf(index) - 1} : sym::Exprs();
}

Value Emitter::compute(const ir::Scalar& node) {
  KernelWriter& w = *writer_;
  switch (node->kind) {
    case Kind::Constant:
      return isFloat(node.dtype()) ? w.constant({node.dtype()}, node->real)
                                   : w.integer({node.dtype()}, node->integer);
    case Kind::Index: return w.cast(DType::I64, emitIndex(resolve(node->indices[0])));
    case Kind::Load: return emitLoad(node);
    case Kind::Cast:
      if (const ir::Scalar quicker = w.machine().gpu ? ir::Scalar() : quickRounding(node))
        return emit(quicker);
      if (w.machine().gpu && node.dtype() == DType::BF16 && node->operands[0].dtype() == DType::F32)
        return w.roundToBfloat(emit(node->operands[0]));
      return w.cast(node.dtype(), emit(node->operands[0]));
    case Kind::Bitcast: return w.bitcast(node.dtype(), emit(node->operands[0]));
    case Kind::When: return emitWhen(node);
    case Kind::Bind:
      w.noteLookup(node);
      return bound(node->indices[0], emit(node->operands[0]), node->origin)
          .emit(when(boundConditions(node->indices[0]), node->operands[1], ir::constant(node.dtype(), 0)));
    case Kind::Reduce: return emitReduce(node);
    default: return emitApply(node);
  }
}

Value Emitter::emitApply(const ir::Scalar& node) {
  // These are approximations, and flat enough that one more rounding of their argument does not show.
  const bool isSigmoid = exactOf(node->op) == Arithmetic::Erf || exactOf(node->op) == Arithmetic::Tanh;
  std::vector<Value> operands;
  for (const ir::Scalar& operand : node->operands)
    operands.push_back(emit(isSigmoid ? withoutDivision(operand) : operand));
  KernelWriter& w = *writer_;
  if (w.machine().gpu) return w.apply(node->op, std::move(operands));
  const DType dtype = node.dtype();
  if (loop::hasWideFormula(node->op, dtype)) return loop::wideFormula(w, node->op, operands);
  const bool divides = node->op == Arithmetic::Div || node->op == Arithmetic::Rem;
  if (divides && isInteger(dtype) && byteSize(dtype) <= 4 && node->operands[1]->kind != Kind::Constant &&
      std::max(operands[0].type.lanes, operands[1].type.lanes) > 1) {
    return loop::divideAsFloats(w, node->op, operands[0], operands[1], loop::Rounding::TowardsZero);
  }
  return w.apply(node->op, std::move(operands));
}

Value Emitter::emit(const ir::Scalar& node) {
  if (const auto found = known_.find(node.get()); found != known_.end()) return found->second.value;
  const Value value = compute(node);
  assume(node, value);
  return value;
}

void forEachVector(KernelWriter& writer, const VectorRange& range, int strands,
                   const std::function<void(const sym::Expr&, Value)>& body) {
  const int lanes = range.lanes;
  const sym::Expr whole = sym::floorDiv(range.extent, lanes);
  const sym::Expr rest = sym::mod(range.extent, lanes);
  const sym::Expr rounds = sym::floorDiv(whole, strands);
  const sym::Expr lastRound = sym::floorDiv(range.last, strands);
  if (rounds != 0) {
    writer.repeat(
        "vector", sym::floorDiv(range.first, strands), lastRound, rounds, [&](const sym::Expr& round) {
          writer.interleave(strands, [&](int64_t strand) { body((round * strands + strand) * lanes, {}); });
        });
  }
  if (sym::mod(whole, strands) != 0) {
    writer.repeat("vector", lastRound * strands, range.last, whole,
                  [&](const sym::Expr& vector) { body(vector * lanes, {}); });
  }
  if (rest == 0) return;
  writer.branch(writer.both(range.withRest, writer.allNonNegative({rest - 1})),
                [&] { body(whole * lanes, writer.firstLanes(lanes, rest)); });
}

}  // namespace kiln::schedule
