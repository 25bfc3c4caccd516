#include "schedule/cpu/emitter.h"

#include <algorithm>

#include "support/error.h"
#include "sym/bounds.h"

namespace kiln::schedule::cpu {
namespace {

using ir::Arithmetic;
using loop::Value;
using Kind = ir::ScalarNode::Kind;

bool fitsInt32(const sym::Expr& expr) {
  const sym::Range range = sym::rangeOf(expr);
  if (range.lowest < INT32_MIN || range.highest > INT32_MAX) return false;
  return std::ranges::all_of(expr.terms(), [](const sym::Term& term) {
    return std::ranges::all_of(term.factors, [](const sym::AtomRef& atom) {
      return atom->isSymbol() || (fitsInt32(atom->left) && fitsInt32(atom->right));
    });
  });
}

DType indexType(const sym::Expr& expr) { return fitsInt32(expr) ? DType::I32 : DType::I64; }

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
  return vector.at(axes, start + vector.lane_);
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
  const Value truncated = w.apply(wantsRest ? Arithmetic::Rem : Arithmetic::Div, {left, right});
  if (sym::provesNonNegative(atom->left) && sym::provesNonNegative(atom->right)) return truncated;
  const Value zero = w.integer({dtype}, 0);
  const Value rest = w.apply(Arithmetic::Rem, {left, right});
  const Value inexact = w.apply(Arithmetic::Not, {w.apply(Arithmetic::Equal, {rest, zero})});
  const Value roundedUp = w.both(inexact, w.less(w.apply(Arithmetic::Xor, {rest, right}), zero));
  return w.select(roundedUp, w.add(truncated, wantsRest ? right : w.integer({dtype}, -1)), truncated);
}

Emitter::Elements Emitter::locate(const ir::Value& tensor, const sym::Exprs& indices) {
  const auto [pointer, unresolved] = writer_->addressOf(tensor, indices);
  const sym::Expr offset = resolve(unresolved);
  if (!varies(offset)) return {.pointer = pointer, .offset = offset, .uniform = true};
  if (!varies(offset - lane_)) return {pointer, offset - lane_};
  std::vector<sym::Term> varying;
  std::ranges::copy_if(offset.terms(), std::back_inserter(varying),
                       [&](const sym::Term& term) { return varies(sym::Expr({term}, 0)); });
  const sym::Expr perLane(std::move(varying), 0);
  return {writer_->offset(pointer, offset - perLane), 0, emitIndex(perLane, indexType(perLane))};
}

Value Emitter::emitLoad(const ir::Scalar& node) {
  const Elements elements = locate(node->tensor, node->indices);
  if (elements.uniform) return writer_->load(elements.pointer, elements.offset);
  if (elements.offsets) return writer_->gather(elements.pointer, elements.offsets, mask_);
  return writer_->load(elements.pointer, elements.offset, lanes_, mask_);
}

void Emitter::store(const ir::Value& tensor, const sym::Exprs& indices, Value value) {
  const Elements elements = locate(tensor, indices);
  ensure(!elements.uniform || lanes_ == 1, "all lanes store to one element");
  value = writer_->broadcast(value, lanes_);
  if (elements.offsets) {
    writer_->scatter(elements.pointer, elements.offsets, value, mask_);
  } else {
    writer_->store(elements.pointer, elements.offset, value, mask_);
  }
}

Value Emitter::emitUnderMask(const ir::Scalar& node, Value mask) {
  if (node->kind == Kind::Constant) return emit(node);
  KernelWriter& w = *writer_;
  Emitter masked = *this;
  masked.mask_ = w.both(mask_, mask);
  // A load that is the same in all lanes has no mask, and is valid only if some lane wants it.
  const Value result = w.variable(w.constant({node.dtype(), lanes_}, 0));
  w.branch(w.any(masked.mask_), [&] { w.write(result, masked.emit(node)); });
  return w.read(result);
}

Value Emitter::emitWhen(const ir::Scalar& node) {
  KernelWriter& w = *writer_;
  const ir::Scalar& then = node->operands[0];
  const ir::Scalar& otherwise = node->operands[1];
  Value holds;
  for (const sym::Expr& condition : resolve(node->indices)) {
    if (sym::provesLess(condition, 0)) return emit(otherwise);
    if (sym::provesNonNegative(condition)) continue;
    const DType dtype = indexType(condition);
    holds = w.both(holds, w.less(w.integer({dtype}, -1), emitIndex(condition, dtype)));
  }
  if (!holds) return emit(then);
  if (holds.type.lanes > 1) {
    const Value first = emitUnderMask(then, holds);
    return w.select(holds, first, emitUnderMask(otherwise, w.apply(Arithmetic::Not, {holds})));
  }
  const Value result = w.variable(w.constant({node.dtype(), varies(node) ? lanes_ : 1}, 0));
  w.branch(
      holds, [&] { w.write(result, Emitter(*this).emit(then)); },
      [&] { w.write(result, Emitter(*this).emit(otherwise)); });
  return w.read(result);
}

Emitter Emitter::bound(const sym::Expr& index, Value value, const std::string& origin) {
  KernelWriter& w = *writer_;
  const sym::Expr extent = resolve(sym::extentOf(index));
  const Value limit = emitIndex(extent, DType::I64);
  Value outside =
      w.apply(Arithmetic::Or, {w.less(value, w.index(0)), w.apply(Arithmetic::LessEqual, {limit, value})});
  if (outside.type.lanes > 1) outside = w.any(w.both(mask_, outside));
  const std::string axis = extent.isConstant() ? fmt::format(" for an axis of size {}", extent) : "";
  w.faultIf(outside, w.addFault(fmt::format("node {} has an index out of range{}", quote(origin), axis)));
  if (value.type.lanes == 1) return at(index, w.let("found", value, extent));
  const sym::Expr perLane = sym::index("found", extent);
  Emitter inner = at(index, perLane);
  inner.laneIndices_[perLane] = value;
  return inner;
}

Value Emitter::compute(const ir::Scalar& node) {
  KernelWriter& w = *writer_;
  switch (node->kind) {
    case Kind::Constant:
      return isFloat(node.dtype()) ? w.constant({node.dtype()}, node->real)
                                   : w.integer({node.dtype()}, node->integer);
    case Kind::Index: {
      const sym::Expr index = resolve(node->indices[0]);
      return w.cast(DType::I64, emitIndex(index, indexType(index)));
    }
    case Kind::Load: return emitLoad(node);
    case Kind::Cast: return w.cast(node.dtype(), emit(node->operands[0]));
    case Kind::Bitcast: return w.bitcast(node.dtype(), emit(node->operands[0]));
    case Kind::When: return emitWhen(node);
    case Kind::Bind:
      return bound(node->indices[0], emit(node->operands[0]), node->origin).emit(node->operands[1]);
    case Kind::Reduce: return emitReduce(node);
    case Kind::Apply: break;
  }
  std::vector<Value> operands;
  for (const ir::Scalar& operand : node->operands) operands.push_back(emit(operand));
  return w.apply(node->op, std::move(operands));
}

Value Emitter::emit(const ir::Scalar& node) {
  if (const auto found = known_.find(node.get()); found != known_.end()) return found->second.value;
  const Value value = compute(node);
  assume(node, value);
  return value;
}

void forEachVector(KernelWriter& writer, const sym::Expr& extent, int lanes, const sym::Expr& first,
                   const sym::Expr& last, Value withRest,
                   const std::function<void(const sym::Expr&, Value)>& body) {
  const sym::Expr whole = sym::floorDiv(extent, lanes);
  const sym::Expr rest = sym::mod(extent, lanes);
  if (whole != 0)
    writer.repeat("vector", first, last, whole, [&](const sym::Expr& vector) { body(vector * lanes, {}); });
  if (rest == 0) return;
  writer.branch(writer.both(withRest, writer.allNonNegative({rest - 1})),
                [&] { body(whole * lanes, writer.firstLanes(lanes, rest)); });
}

}  // namespace kiln::schedule::cpu
