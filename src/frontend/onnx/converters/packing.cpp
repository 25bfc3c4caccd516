#include <bit>

#include "frontend/onnx/loops.h"
#include "frontend/onnx/operators.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/movement/pad.h"
#include "ops/reductions/reduce.h"

// Codes, the numbers that groups of them make, bits and words are all digits of one another, least
// significant first, along the last axis.

namespace kiln::frontend::onnx {
namespace {

using ir::Builder;
using ir::Value;

/// Numbers of `count` digits in base `radix`.
struct Digits {
  int64_t radix;
  int64_t count;

  Value weights() const {
    ir::Integers powers{1};
    while (std::ssize(powers) < count) powers.push_back(powers.back() * radix);
    return integerVector(powers);
  }
};

struct Coding {
  Digits codes;
  Digits bits;
};

Coding codingOf(const Context& context) {
  if (context.hasAttribute("bits")) {
    const int64_t bits = context.size(integerVector({context.integer("bits")}), {1, 8}).offset();
    return {{int64_t{1} << bits, 1}, {2, bits}};
  }
  const Digits codes{context.integer("radix"), context.integer("group_size")};
  int64_t limit = 1;
  bool fits = codes.radix >= 2 && codes.radix <= 256 && codes.count >= 1;
  for (int64_t i = 0; fits && i < codes.count; ++i)
    fits = !__builtin_mul_overflow(limit, codes.radix, &limit);
  if (!fits) throw ModelError("cannot keep groups of {} codes of radix {}", codes.count, codes.radix);
  return {codes, {2, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(limit - 1)))}};
}

Digits bitsOf(DType word) {
  if (word != DType::U8 && word != DType::U32)
    throw ModelError("needs words of u8 or u32, not {}", shortName(word));
  return {2, 8 * byteSize(word)};
}

/// Makes exactly `count` numbers, with zeros for missing digits and without those left over.
Value joinDigits(Builder& builder, const Value& x, const Digits& digits, const sym::Expr& count) {
  ir::Shape shape = x->type.shape;
  sym::Exprs after(shape.size());
  after.back() = count * digits.count - shape.back();
  shape.back() = count;
  shape.emplace_back(digits.count);
  const Value padded =
      ops::pad(builder, x, sym::Exprs(after.size()), after, ops::integerScalar(DType::I64, 0));
  return ops::reduce(builder, ops::kReduceSum,
                     ops::mul(builder, ops::reshape(builder, padded, shape), digits.weights()), {-1}, false);
}

Value splitDigits(Builder& builder, const Value& x, const Digits& digits) {
  const Value shifted = ops::div(builder, ops::unsqueeze(builder, x, {-1}), digits.weights());
  ir::Shape shape = x->type.shape;
  shape.back() *= digits.count;
  return ops::reshape(builder,
                      builder.add(ops::kRem, {shifted, ops::integerScalar(DType::I64, digits.radix)}), shape);
}

Value alongLastAxis(const Context& context) {
  return ops::cast(context.builder, moveAxis(context.builder, context[0], context.integer("axis", -1), -1),
                   DType::I64);
}

Value alongOwnAxis(const Context& context, const Value& x, DType dtype) {
  return moveAxis(context.builder, ops::cast(context.builder, x, dtype), -1, context.integer("axis", -1));
}

Value packCodes(Context& context) {
  Builder& builder = context.builder;
  const Coding coding = codingOf(context);
  const DType word = context.dtype("output_type", DType::U8);
  const Value codes = alongLastAxis(context);
  const Value groups =
      joinDigits(builder, codes, coding.codes, sym::ceilDiv(codes->type.shape.back(), coding.codes.count));
  const Value bits = splitDigits(builder, groups, coding.bits);
  return alongOwnAxis(
      context,
      joinDigits(builder, bits, bitsOf(word), sym::ceilDiv(bits->type.shape.back(), bitsOf(word).count)),
      word);
}

Value unpackCodes(Context& context) {
  Builder& builder = context.builder;
  const Coding coding = codingOf(context);
  const Digits wordBits = bitsOf(context[0]->type.dtype);
  const sym::Expr count = context.size(context[1]);
  const sym::Expr groupCount = sym::ceilDiv(count, coding.codes.count);
  const Value words = alongLastAxis(context);
  context.requireEqual(words->type.shape.back(), sym::ceilDiv(groupCount * coding.bits.count, wordBits.count),
                       "has {} words where its count needs {}");
  const Value groups = joinDigits(builder, splitDigits(builder, words, wordBits), coding.bits, groupCount);
  return alongOwnAxis(
      context, ops::sliceAxis(builder, splitDigits(builder, groups, coding.codes), -1, 0, count), DType::U8);
}

}  // namespace

Converters packingConverters() {
  return {
      {"Pack", packCodes},
      {"Unpack", unpackCodes},
  };
}

}  // namespace kiln::frontend::onnx
