#include "schedule/cpu/units/bytes.h"

#include <cstring>

#include "schedule/cpu/packing.h"
#include "schedule/cpu/units/unit.h"

namespace kiln::schedule::cpu {
namespace {

using ir::Arithmetic;

/// [rows, run, columns] of bytes as [rows, words, columns], in a tensor of `shape`.
Tensor gatherWords(const Tensor& source, int64_t run, int64_t words, Tensor::Dims shape) {
  const Tensor dense = source.contiguous();
  const int64_t columns = shape.back();
  Tensor result = Tensor::allocate(DType::I32, std::move(shape));
  std::memset(result.mutableData(), 0, result.byteCount());
  for (int64_t line = 0; line < dense.elementCount() / columns; ++line) {
    const int64_t k = line % run;
    const int64_t word = line / run * words + k / kBytesPerWord;
    std::byte* to = result.mutableData() + word * columns * kBytesPerWord + k % kBytesPerWord;
    const std::byte* from = dense.data() + line * columns;
    for (int64_t column = 0; column < columns; ++column) to[column * kBytesPerWord] = from[column];
  }
  return result;
}

/// A run of bytes becomes `length` words. `axes` are the batch, the depth in words and the column.
ir::Scalar loadConstantWord(Plan& plan, const Tensor& view, int64_t run, int64_t length,
                            const sym::Exprs& axes) {
  Tensor::Dims form = view.shape();
  form.insert(form.end(), view.strides().begin(), view.strides().end());
  form.insert(form.end(), {run, length});
  ir::Value& words = plan.words[{view.data(), std::move(form)}];
  const ir::Type type{DType::I32, sym::extentsOf(axes)};
  if (!words) words = ir::makeConstant(gatherWords(view, run, length, *type.staticShape()));
  return load(words, axes);
}

/// The byte at a position of the run.
ir::Scalar byteAt(const ir::Scalar& load, const MergedAxis& run, const sym::Expr& position) {
  const sym::Exprs digits = sym::unflatten(position, sym::extentsOf(run.axes));
  sym::Substitution values;
  for (size_t i = 0; i < digits.size(); ++i) values[run.axes[i]] = digits[i];
  return substitute(load, values);
}

Factor assembleWord(const ir::Scalar& load, const MergedAxis& run, const sym::Expr& first) {
  const ir::Scalar zero = ir::integerConstant(DType::I32, 0);
  ir::Scalar word = zero;
  for (int64_t i = 0; i < kBytesPerWord; ++i) {
    const ir::Scalar bits = cast(DType::I32, bitcast(DType::U8, byteAt(load, run, first + i)));
    const ir::Scalar placed =
        ir::apply(Arithmetic::ShiftLeft, {bits, ir::integerConstant(DType::I32, 8 * i)});
    word = ir::apply(Arithmetic::Or, {word, when({run.extent - 1 - first - i}, placed, zero)});
  }
  return {.whole = word, .load = byteAt(load, run, first)};
}

}  // namespace

bool multipliesBytes(const Contraction& c) {
  return c.left.whole.dtype() == DType::I32 && c.left.load.dtype() == DType::U8 &&
         c.right.load.dtype() == DType::I8;
}

ProductUnit byteUnit(const Machine& machine) {
  // Without the instruction, each factor is split into its even and odd bytes.
  return {.name = "u8",
          .term = DType::U8,
          .word = DType::I32,
          .sum = DType::I32,
          .termsPerWord = kBytesPerWord,
          .rate = machine.dotsBytes ? 4 : std::max(machine.shortRate, 1.0),
          .registersPerVector = machine.dotsBytes ? 1 : 2,
          .otherRegisters = machine.dotsBytes ? 1 : 4};
}

Depth depthOfBytes(const Plan& plan, const Contraction& c) {
  const ir::Scalar& left = c.left.load;
  const Depth depth = orderDepth(c, plan.layouts[left->tensor].offsetOf(left->indices));
  return depth.stride == 1 ? depth : Depth{.taps = c.depth};
}

bool canReadWords(const Plan& plan, const Contraction& contraction) {
  return plan.layouts.isTemporary(plan.layouts[contraction.left.load->tensor].storage) ||
         sym::mod(depthOfBytes(plan, contraction).run.extent, kBytesPerWord) == 0;
}

Contraction inWords(Plan& plan, const Contraction& contraction, int64_t multiple) {
  const Depth depth = depthOfBytes(plan, contraction);
  Contraction result = contraction;
  result.depth = depth.taps;
  const sym::Expr words = sym::ceilDiv(depth.run.extent, kBytesPerWord * multiple) * multiple;
  sym::Expr first = 0;
  if (words != 1 || depth.taps.empty())
    first = result.depth.emplace_back(sym::index("word", words)) * kBytesPerWord;

  // The run's axes were merged, so the innermost can count through all of them.
  sym::Substitution start;
  for (const sym::Expr& axis : depth.run.axes) start[axis] = axis == depth.run.innermost() ? first : 0;
  result.left.whole = result.left.load = substitute(contraction.left.load, start);

  if (const auto view = viewRight(contraction, depth.order())) {
    sym::Exprs axes = result.batch;
    axes.insert(axes.end(), result.depth.begin(), result.depth.end());
    axes.push_back(result.column);
    result.right.whole = result.right.load =
        loadConstantWord(plan, *view, depth.run.extent.offset(), words.offset(), axes);
  } else {
    result.right = assembleWord(contraction.right.load, depth.run, first);
  }
  return result;
}

}  // namespace kiln::schedule::cpu
