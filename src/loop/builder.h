#pragma once

#include <functional>
#include <string>
#include <vector>

#include "loop/kernel.h"

namespace kiln::loop {

/// Writes one kernel. A scalar that meets a vector is broadcast. An absent mask is `Value{}`.
class Builder {
 public:
  using Body = std::function<void()>;
  using LoopBody = std::function<void(const sym::Expr&)>;

  Builder();

  Value addBuffer(DType dtype);
  /// The scratch memory from `byteOffset` on.
  Value scratch(DType dtype, const sym::Expr& byteOffset);
  /// Sets the number of tasks, and returns the index of the running one.
  sym::Expr startTasks(const sym::Expr& count);
  /// Cuts each task into `count` shares, and gives the range of [0, extent) that falls to the running ones.
  std::pair<sym::Expr, sym::Expr> share(int64_t count, const sym::Expr& extent);
  bool hasTasks() const { return kernel_.task.isSymbol(); }
  void addNote(std::string line) { kernel_.notes.push_back(std::move(line)); }
  Kernel finish();

  Value constant(Type type, double value);
  Value integer(Type type, int64_t value);
  Value index(const sym::Expr& value);
  Value iota(Type type);
  Value broadcast(Value value, int lanes);
  Value cast(DType dtype, Value value);
  Value bitcast(DType dtype, Value value);
  Value shuffle(Value first, Value second, std::vector<int64_t> lanes);

  /// Expands what no machine does directly: 16-bit float arithmetic and the functions of math.h.
  Value apply(Arithmetic op, std::vector<Value> operands);
  Value add(Value a, Value b) { return apply(Arithmetic::Add, {a, b}); }
  Value sub(Value a, Value b) { return apply(Arithmetic::Sub, {a, b}); }
  Value mul(Value a, Value b) { return apply(Arithmetic::Mul, {a, b}); }
  Value less(Value a, Value b) { return apply(Arithmetic::Less, {a, b}); }
  Value select(Value condition, Value a, Value b) { return apply(Arithmetic::Select, {condition, a, b}); }
  Value mulAdd(Value a, Value b, Value c);
  Value dot(Value terms, Value words, Value sums);
  /// Quicker than a cast, on a GPU or a CPU with dots of bfloat16. On the latter a denormal may give zero.
  Value roundToBfloat(Value floats);
  /// The nearest i32 to a float32, on a CPU. Ties go to even. What is too large gives either end of the
  /// range, and NaN gives any number.
  Value roundToInteger(Value floats);
  /// For float32, and a divisor between 1 and 2^126. A GPU may be off by two units in the last place.
  Value divideQuickly(Value a, Value b);
  /// Combines the lanes, whose number is a power of two, into a scalar.
  Value reduceLanes(Arithmetic op, Value vector);

  Value any(Value mask);
  /// The lanes in both masks.
  Value both(Value first, Value second);
  /// The first `count` lanes; absent if that is known to be all of them.
  Value firstLanes(int lanes, const sym::Expr& count);
  /// Whether every one of them is >= 0; absent if that is proven.
  Value allNonNegative(const sym::Exprs& conditions);

  Value offset(Value pointer, const sym::Expr& elements);
  Value load(Value pointer, const sym::Expr& at, int lanes = 1, Value mask = {});
  void store(Value pointer, const sym::Expr& at, Value value, Value mask = {});
  Value gather(Value pointer, Value offsets, Value mask);
  void scatter(Value pointer, Value offsets, Value value, Value mask);
  void prefetch(Value pointer, const sym::Expr& at, int cacheLevel);
  Value array(DType dtype, int64_t count);

  Value variable(Value initial);
  Value read(Value variable);
  void write(Value variable, Value value);

  /// A new index in [0, extent) that stands for `value`. It keeps a formula out of later ones.
  sym::Expr let(std::string name, Value value, const sym::Expr& extent);
  sym::Expr let(std::string name, const sym::Expr& value, const sym::Expr& extent);
  /// A loop over [0, count).
  void repeat(std::string name, const sym::Expr& count, const LoopBody& body);
  /// A loop over [begin, end), which lies inside [0, extent).
  void repeat(std::string name, const sym::Expr& begin, const sym::Expr& end, const sym::Expr& extent,
              const LoopBody& body);
  /// A loop over [0, count) that stays one even for a single trip, so that breakIf can leave it.
  void repeatUntilBreak(std::string name, const sym::Expr& count, const LoopBody& body);
  /// Writes `count` independent bodies an instruction of each at a time, so that their latencies overlap.
  void interleave(int64_t count, const std::function<void(int64_t)>& body);
  void breakIf(Value condition);
  /// An absent condition counts as true.
  void branch(Value condition, const Body& then, const Body& otherwise = {});
  /// For a body that seldom runs, and so should take no registers from the code around it.
  void rarely(Value condition, const Body& then);
  void faultIf(Value condition, int64_t fault);

  /// See TileRegisters.
  void tile(TileOperation operation, std::vector<int64_t> registers, Value pointer = {},
            const sym::Expr& pitch = 0);

  // For GPUs. See Instruction::Kind.

  /// Sets the number of threads in a block, and returns the index of the running one.
  sym::Expr startThreads(int64_t count);
  const sym::Expr& thread() const { return kernel_.thread; }
  void repeatUnrolled(std::string name, int64_t count, const LoopBody& body);
  void barrier() { emit({.kind = Instruction::Kind::Barrier}); }
  void awaitEarlier() { emit({.kind = Instruction::Kind::AwaitEarlier}); }
  void startCopy(Value to, const sym::Expr& toOffset, Value from, const sym::Expr& fromOffset,
                 Value condition);
  void commitCopies() { emit({.kind = Instruction::Kind::CommitCopies}); }
  void awaitCopies(int64_t unfinished);
  Value warpReduce(Arithmetic op, Value value, int64_t width);
  void warpMix(Value sums, Value left, Value right, const sym::Expr& rightOffset, WarpTile tile);
  /// For float32. It may be off by two units in the last place, and give 0 for a denormal result.
  Value powerOfTwoQuickly(Value exponent);
  /// For float32. If just one of them is NaN, it gives the other.
  Value maxQuickly(Value a, Value b);
  void warpProduct(Value sums, Value left, const sym::Expr& leftOffset, Value right,
                   const sym::Expr& rightOffset, WarpTile tile);

 private:
  Value newValue(Type type) { return {kernel_.valueCount++, type}; }
  Value emit(Type type, Instruction instruction);
  void emit(Instruction instruction) { blocks_.back().push_back(std::move(instruction)); }
  Block collect(const Body& body);
  void emitLoop(const sym::Expr& index, const sym::Expr& begin, const sym::Expr& end, const LoopBody& body);
  int widen(std::vector<Value>& operands);

  Kernel kernel_;
  std::vector<Block> blocks_;
};

}  // namespace kiln::loop
