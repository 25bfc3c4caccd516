#include "loop/builder.h"

#include <algorithm>
#include <numeric>

#include "loop/math.h"
#include "support/element.h"
#include "support/error.h"
#include "sym/bounds.h"

namespace kiln::loop {
namespace {

using Kind = Instruction::Kind;

bool isHalf(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

std::vector<Value> withMask(std::vector<Value> operands, Value mask) {
  if (mask) operands.push_back(mask);
  return operands;
}

void collectSymbols(const Block& block, std::set<sym::Expr>& used, std::set<sym::Expr>& defined) {
  for (const Instruction& instruction : block) {
    for (const sym::Expr& index : instruction.indices) sym::collectSymbols(index, used);
    if (instruction.kind == Kind::For || instruction.kind == Kind::Let)
      defined.insert(instruction.indices[0]);
    collectSymbols(instruction.body, used, defined);
    collectSymbols(instruction.otherwise, used, defined);
  }
}

}  // namespace

Builder::Builder() : blocks_(1) { kernel_.scratch = newValue({DType::U8, 1, true}); }

Value Builder::addBuffer(DType dtype) { return kernel_.buffers.emplace_back(newValue({dtype, 1, true})); }

Value Builder::scratch(DType dtype, const sym::Expr& byteOffset) {
  return bitcast(dtype, offset(kernel_.scratch, byteOffset));
}

sym::Expr Builder::startTasks(const sym::Expr& count) {
  kernel_.task = sym::index("task", count);
  return count == 1 ? 0 : kernel_.task;
}

std::pair<sym::Expr, sym::Expr> Builder::share(int64_t count, const sym::Expr& extent) {
  if (count == 1) return {0, extent};
  ensure(kernel_.shares == 1 || kernel_.shares == count, "a task is cut into shares in two ways");
  if (std::exchange(kernel_.shares, count) == 1) {
    kernel_.firstShare = sym::index("share", count);
    kernel_.endShare = sym::index("share", count + 1);
  }
  return {sym::floorDiv(kernel_.firstShare * extent, count), sym::floorDiv(kernel_.endShare * extent, count)};
}

Kernel Builder::finish() {
  ensure(hasTasks(), "a kernel needs tasks");
  kernel_.body = std::move(blocks_.front());
  std::set<sym::Expr> used;
  std::set<sym::Expr> defined{kernel_.task, kernel_.thread, kernel_.firstShare, kernel_.endShare};
  collectSymbols(kernel_.body, used, defined);
  std::ranges::set_difference(used, defined, std::back_inserter(kernel_.sizes));
  return std::move(kernel_);
}

Value Builder::emit(Type type, Instruction instruction) {
  const Value result = instruction.result = newValue(type);
  emit(std::move(instruction));
  return result;
}

Value Builder::constant(Type type, double value) {
  if (!isFloat(type.dtype)) return integer(type, saturateTo(type.dtype, value));
  if (isHalf(type.dtype))
    return cast(type.dtype, constant({DType::F32, type.lanes}, roundTo(type.dtype, value)));
  return emit(type, {.kind = Kind::Constant, .real = roundTo(type.dtype, value)});
}

Value Builder::integer(Type type, int64_t value) {
  return emit(type, {.kind = Kind::Constant, .integers = {value}});
}

Value Builder::index(const sym::Expr& value) {
  return emit({DType::I64}, {.kind = Kind::Index, .indices = {value}});
}

Value Builder::iota(Type type) { return emit(type, {.kind = Kind::Iota}); }

Value Builder::broadcast(Value value, int lanes) {
  if (value.type.lanes == lanes) return value;
  ensure(value.type.lanes == 1, "vectors of different widths meet");
  return emit({value.type.dtype, lanes}, {.kind = Kind::Broadcast, .operands = {value}});
}

Value Builder::cast(DType dtype, Value value) {
  const DType from = value.type.dtype;
  if (from == dtype) return value;
  if (isHalf(from) && dtype != DType::F32) return cast(dtype, cast(DType::F32, value));
  if (isHalf(dtype) && from != DType::F32) return cast(dtype, narrowToOdd(*this, cast(DType::F64, value)));
  if (from == DType::BF16) return widenBfloat(*this, value);
  if (dtype == DType::BF16) return narrowToBfloat(*this, value);
  return emit({dtype, value.type.lanes}, {.kind = Kind::Cast, .operands = {value}});
}

Value Builder::bitcast(DType dtype, Value value) {
  const Type from = value.type;
  const auto lanes =
      static_cast<int>(from.isPointer ? 1 : from.lanes * byteSize(from.dtype) / byteSize(dtype));
  return emit({dtype, lanes, from.isPointer}, {.kind = Kind::Bitcast, .operands = {value}});
}

Value Builder::shuffle(Value first, Value second, std::vector<int64_t> lanes) {
  const Type type{first.type.dtype, static_cast<int>(lanes.size())};
  return emit(type, {.kind = Kind::Shuffle, .operands = {first, second}, .integers = std::move(lanes)});
}

int Builder::widen(std::vector<Value>& operands) {
  int lanes = 1;
  for (const Value& operand : operands) lanes = std::max(lanes, operand.type.lanes);
  for (Value& operand : operands) operand = broadcast(operand, lanes);
  return lanes;
}

Value Builder::apply(Arithmetic op, std::vector<Value> operands) {
  const int lanes = widen(operands);
  const Type type = operands.back().type;
  if (isHalf(type.dtype) && op != Arithmetic::Select) {
    for (Value& operand : operands) operand = cast(DType::F32, operand);
    const Value result = apply(op, std::move(operands));
    return isComparison(op) ? result : cast(type.dtype, result);
  }
  if (hasVectorFormula(op, type.dtype)) return vectorFormula(*this, op, operands.front());
  return emit(isComparison(op) ? Type{DType::Bool, lanes} : type,
              {.kind = Kind::Apply, .operands = std::move(operands), .op = op});
}

Value Builder::mulAdd(Value a, Value b, Value c) {
  if (a.type.dtype != DType::F32 && a.type.dtype != DType::F64) return add(mul(a, b), c);
  std::vector<Value> operands{a, b, c};
  const int lanes = widen(operands);
  return emit({a.type.dtype, lanes}, {.kind = Kind::MulAdd, .operands = std::move(operands)});
}

Value Builder::dot(Value terms, Value words, Value sums) {
  return emit(sums.type, {.kind = Kind::Dot, .operands = {terms, words, sums}});
}

Value Builder::roundToBfloat(Value floats) {
  return emit({DType::BF16, floats.type.lanes}, {.kind = Kind::Cast, .operands = {floats}});
}

Value Builder::roundToInteger(Value floats) {
  return emit({DType::I32, floats.type.lanes}, {.kind = Kind::Cast, .operands = {floats}, .integers = {1}});
}

Value Builder::divideQuickly(Value a, Value b) {
  const Value quotient = apply(Arithmetic::Div, {a, b});
  blocks_.back().back().integers = {1};
  return quotient;
}

Value Builder::reduceLanes(Arithmetic op, Value vector) {
  while (vector.type.lanes > 1) {
    std::vector<int64_t> lanes(vector.type.lanes / 2);
    std::iota(lanes.begin(), lanes.end(), 0);
    const Value low = shuffle(vector, vector, lanes);
    std::iota(lanes.begin(), lanes.end(), std::ssize(lanes));
    vector = apply(op, {low, shuffle(vector, vector, lanes)});
  }
  return vector;
}

Value Builder::any(Value mask) {
  return mask.type.lanes == 1 ? mask : emit({DType::Bool}, {.kind = Kind::Any, .operands = {mask}});
}

Value Builder::both(Value first, Value second) {
  if (first && second) return apply(Arithmetic::And, {first, second});
  return first ? first : second;
}

Value Builder::firstLanes(int lanes, const sym::Expr& count) {
  if (lanes == 1 || sym::provesAtMost(lanes, count)) return {};
  const Value limit = cast(DType::I32, index(sym::min(count, lanes)));
  return less(iota({DType::I32, lanes}), limit);
}

Value Builder::allNonNegative(const sym::Exprs& conditions) {
  Value all;
  for (const sym::Expr& condition : conditions) {
    if (sym::provesNonNegative(condition)) continue;
    const Value zero = index(0);
    all = both(all, apply(Arithmetic::LessEqual, {zero, index(condition)}));
  }
  return all;
}

Value Builder::offset(Value pointer, const sym::Expr& elements) {
  if (elements == 0) return pointer;
  return emit(pointer.type, {.kind = Kind::Offset, .operands = {pointer}, .indices = {elements}});
}

Value Builder::load(Value pointer, const sym::Expr& at, int lanes, Value mask) {
  return emit({pointer.type.dtype, lanes},
              {.kind = Kind::Load, .operands = withMask({pointer}, mask), .indices = {at}});
}

void Builder::store(Value pointer, const sym::Expr& at, Value value, Value mask) {
  ensure(pointer.type.dtype == value.type.dtype, "a store changes the element type");
  emit({.kind = Kind::Store, .operands = withMask({pointer, value}, mask), .indices = {at}});
}

Value Builder::gather(Value pointer, Value offsets, Value mask) {
  return emit({pointer.type.dtype, offsets.type.lanes},
              {.kind = Kind::Gather, .operands = withMask({pointer, offsets}, mask)});
}

void Builder::scatter(Value pointer, Value offsets, Value value, Value mask) {
  emit({.kind = Kind::Scatter, .operands = withMask({pointer, offsets, value}, mask)});
}

void Builder::prefetch(Value pointer, const sym::Expr& at, int cacheLevel) {
  emit({.kind = Kind::Prefetch, .operands = {pointer}, .indices = {at}, .integers = {cacheLevel}});
}

Value Builder::array(DType dtype, int64_t count) {
  return emit({dtype, 1, true}, {.kind = Kind::Array, .integers = {count}});
}

Value Builder::variable(Value initial) {
  const Value result = emit(initial.type, {.kind = Kind::Variable});
  write(result, initial);
  return result;
}

Value Builder::read(Value variable) {
  return emit(variable.type, {.kind = Kind::Read, .operands = {variable}});
}

void Builder::write(Value variable, Value value) {
  emit({.kind = Kind::Write, .operands = {variable, broadcast(value, variable.type.lanes)}});
}

sym::Expr Builder::let(std::string name, Value value, const sym::Expr& extent) {
  const sym::Expr symbol = sym::index(std::move(name), extent);
  emit({.kind = Kind::Let, .operands = {value}, .indices = {symbol}});
  return symbol;
}

sym::Expr Builder::let(std::string name, const sym::Expr& value, const sym::Expr& extent) {
  return value.isConstant() ? value : let(std::move(name), index(value), extent);
}

Block Builder::collect(const Body& body) {
  blocks_.emplace_back();
  if (body) body();
  Block block = std::move(blocks_.back());
  blocks_.pop_back();
  return block;
}

void Builder::emitLoop(const sym::Expr& index, const sym::Expr& begin, const sym::Expr& end,
                       const LoopBody& body) {
  emit({.kind = Kind::For, .indices = {index, begin, end}, .body = collect([&] { body(index); })});
}

void Builder::repeat(std::string name, const sym::Expr& count, const LoopBody& body) {
  repeat(std::move(name), 0, count, count, body);
}

void Builder::repeat(std::string name, const sym::Expr& begin, const sym::Expr& end, const sym::Expr& extent,
                     const LoopBody& body) {
  if (end - begin == 1) {
    body(begin);
  } else if (!sym::provesAtMost(end, begin)) {
    emitLoop(sym::index(std::move(name), extent), begin, end, body);
  }
}

void Builder::repeatUntilBreak(std::string name, const sym::Expr& count, const LoopBody& body) {
  emitLoop(sym::index(std::move(name), count), 0, count, body);
}

void Builder::interleave(int64_t count, const std::function<void(int64_t)>& body) {
  std::vector<Block> bodies;
  size_t longest = 0;
  for (int64_t i = 0; i < count; ++i)
    longest = std::max(longest, bodies.emplace_back(collect([&] { body(i); })).size());
  for (size_t position = 0; position < longest; ++position) {
    for (Block& block : bodies) {
      if (position < block.size()) emit(std::move(block[position]));
    }
  }
}

void Builder::breakIf(Value condition) { emit({.kind = Kind::Break, .operands = {condition}}); }

void Builder::branch(Value condition, const Body& then, const Body& otherwise) {
  if (!condition) {
    then();
    return;
  }
  emit({.kind = Kind::If, .operands = {condition}, .body = collect(then), .otherwise = collect(otherwise)});
}

void Builder::rarely(Value condition, const Body& then) {
  emit({.kind = Kind::If, .operands = {condition}, .integers = {1}, .body = collect(then)});
}

void Builder::faultIf(Value condition, int64_t fault) {
  emit({.kind = Kind::Fault, .operands = {condition}, .integers = {fault}});
}

void Builder::tile(TileOperation operation, std::vector<int64_t> registers, Value pointer,
                   const sym::Expr& pitch) {
  registers.insert(registers.begin(), static_cast<int64_t>(operation));
  emit({.kind = Kind::Tile,
        .operands = withMask({}, pointer),
        .indices = {pitch},
        .integers = std::move(registers)});
}

sym::Expr Builder::startThreads(int64_t count) { return kernel_.thread = sym::index("thread", count); }

void Builder::repeatUnrolled(std::string name, int64_t count, const LoopBody& body) {
  repeat(std::move(name), count, body);
  if (count > 1) blocks_.back().back().integers = {1};
}

void Builder::startCopy(Value to, const sym::Expr& toOffset, Value from, const sym::Expr& fromOffset,
                        Value condition) {
  emit({.kind = Kind::StartCopy,
        .operands = withMask({to, from}, condition),
        .indices = {toOffset, fromOffset}});
}

void Builder::awaitCopies(int64_t unfinished) { emit({.kind = Kind::AwaitCopies, .integers = {unfinished}}); }

Value Builder::warpReduce(Arithmetic op, Value value, int64_t width) {
  if (width == 1) return value;
  return emit(value.type, {.kind = Kind::WarpReduce, .operands = {value}, .op = op, .integers = {width}});
}

void Builder::warpMix(Value sums, Value left, Value right, const sym::Expr& rightOffset, WarpTile tile) {
  emit({.kind = Kind::WarpMix,
        .operands = {sums, left, right},
        .indices = {rightOffset},
        .integers = {tile.rows, tile.columns, tile.pitch}});
}

Value Builder::powerOfTwoQuickly(Value exponent) {
  return emit(exponent.type, {.kind = Kind::Apply,
                              .operands = {constant(exponent.type, 2), exponent},
                              .op = Arithmetic::Pow,
                              .integers = {1}});
}

Value Builder::maxQuickly(Value a, Value b) {
  const Value greater = apply(Arithmetic::Max, {a, b});
  blocks_.back().back().integers = {1};
  return greater;
}

void Builder::warpProduct(Value sums, Value left, const sym::Expr& leftOffset, Value right,
                          const sym::Expr& rightOffset, WarpTile tile) {
  emit({.kind = Kind::WarpProduct,
        .operands = {sums, left, right},
        .indices = {leftOffset, rightOffset},
        .integers = {tile.rows, tile.columns, tile.pitch}});
}

}  // namespace kiln::loop
