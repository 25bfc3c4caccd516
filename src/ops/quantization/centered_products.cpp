#include "ops/quantization/centered_products.h"

#include <algorithm>

#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/movement/pad.h"
#include "ops/reductions/reduce.h"
#include "ops/windows/conv.h"
#include "ops/windows/pool.h"

// The sum of (a - p)(b - q) over n terms is that of ab, less p times that of b, less q times that of a - p.

namespace kiln::ops {
namespace {

using namespace ir;
using sym::Exprs;

constexpr int64_t kTopBit = 0x80;

Tensor withTopBitsFlipped(const Tensor& bytes, DType dtype) {
  Tensor flipped = Tensor::allocate(dtype, bytes.shape());
  bytes.copyTo(flipped.mutableData());
  for (std::byte& byte : std::span(flipped.mutableData(), flipped.byteCount())) byte ^= std::byte{kTopBit};
  return flipped;
}

/// What `bytes` were shifted from, if they were.
Value beforeShift(const Builder& builder, const Value& bytes) {
  const Node* conversion = builder.producer(bytes);
  const bool converts = conversion != nullptr && conversion->is(kBitcast);
  const Node* flip = converts ? builder.producer(conversion->inputs[0]) : nullptr;
  if (flip == nullptr || !flip->is(kXor) || flip->inputs[0]->type.shape != bytes->type.shape) return nullptr;
  const auto mask = soleElement(flip->inputs[1]);
  return mask == kTopBit || mask == -kTopBit ? flip->inputs[0] : nullptr;
}

Quantized shifted(Builder& builder, const Quantized& x, DType dtype) {
  checkSameDType(x.data, x.zero);
  return {shiftedTo(builder, x.data, dtype), shiftedTo(builder, x.zero, dtype)};
}

bool isKnownZero(const Value& zero) {
  return zero->constant &&
         std::ranges::all_of(zero->constant->toIntegers(), [](int64_t element) { return element == 0; });
}

Value wide(Builder& builder, const Value& x) { return cast(builder, x, DType::I32); }

Value ones(Builder& builder, DType dtype, Shape shape) {
  return broadcastTo(builder, scalar(dtype, 1), std::move(shape));
}

Value sumOfProducts(Builder& builder, const Value& a, const Value& b) {
  return builder.add(kIntegerMatMul, {a, b});
}

Value lessMultiple(Builder& builder, const Value& sums, const Value& zero, const Value& factor) {
  return sub(builder, sums, mul(builder, wide(builder, zero), factor));
}

Value lessZeros(Builder& builder, const Value& sums, const Value& zero, const sym::Expr& count) {
  return isKnownZero(zero) ? sums
                           : lessMultiple(builder, sums, zero, wide(builder, sizes(builder, {count}, {})));
}

/// Moves the window's padding into the data, where it can hold the zero point.
void padWithZeroPoint(Builder& builder, Quantized& x, Window& window) {
  const Exprs none(window.strides.size(), 0);
  if (window.padsBefore == none && window.padsAfter == none) return;
  x.data = pad(builder, x.data, prepend(0, 0, window.padsBefore), prepend(0, 0, window.padsAfter), x.zero);
  window.padsBefore = window.padsAfter = none;
}

/// The sum of the data in each window, for each group. Adding up the channels first leaves one for each tap.
Value windowTotals(Builder& builder, const Value& data, Shape filter, const Window& window, int64_t groups) {
  Integers taps;
  for (const sym::Expr& size : std::span(filter).subspan(2)) {
    if (const auto count = size.constant(); count > 0) taps.push_back(*count);
  }
  if (filter[1] == 1 || taps.empty() || taps.size() + 2 != filter.size()) {
    filter[0] = groups;
    return integerConv(builder, data, ones(builder, DType::I8, filter), window, groups);
  }
  Shape split = data->type.shape;
  split[1] = filter[1];
  split.insert(split.begin() + 1, groups);
  const Value pixels = reduce(builder, kReduceSum, wide(builder, reshape(builder, data, split)), {2}, false);
  return sumPool(builder, pixels, {taps, window});
}

}  // namespace

Value shiftedTo(Builder& builder, const Value& bytes, DType dtype) {
  checkBytes(bytes);
  if (bytes->type.dtype == dtype) return bytes;
  if (bytes->constant) return makeConstant(withTopBitsFlipped(*bytes->constant, dtype));
  if (Value source = beforeShift(builder, bytes); source && source->type.dtype == dtype) return source;
  return bitcast(builder, builder.add(kXor, {bytes, integerScalar(bytes->type.dtype, kTopBit)}), dtype);
}

Value centeredConv(Builder& builder, const Quantized& x, const Quantized& weights, const Window& window,
                   int64_t groups) {
  Quantized data = shifted(builder, x, DType::U8);
  const Quantized filter = shifted(builder, weights, DType::I8);
  Window moves = Window::of(window.toAttributes(), data.data->type);
  if (data.zero->type.rank() > 0) data.zero = reshape(builder, data.zero, {});
  if (!isKnownZero(data.zero)) padWithZeroPoint(builder, data, moves);
  Value sums = integerConv(builder, data.data, filter.data, moves, groups);

  const Shape& kernel = filter.data->type.shape;
  const sym::Expr outputs = kernel[0];
  const sym::Expr depth = sym::product(std::span(kernel).subspan(1));
  const auto alongChannels = [&](const Value& vector) {
    Shape column(kernel.size() - 1, 1);
    column[0] = vector->type.elementCount();
    return reshape(builder, vector, column);
  };
  if (!isKnownZero(data.zero)) {
    const Value rows = reshape(builder, filter.data, {outputs, depth});
    const Value totals = sumOfProducts(builder, rows, ones(builder, DType::U8, {depth}));
    sums = lessMultiple(builder, sums, data.zero, alongChannels(totals));
  }
  if (isKnownZero(filter.zero)) return sums;
  Value totals = windowTotals(builder, data.data, kernel, moves, groups);
  totals = lessZeros(builder, totals, data.zero, depth);
  if (groups > 1 && outputs != groups) {
    const Value groupOf =
        div(builder, iota(builder, outputs), sizes(builder, {floorDiv(outputs, groups)}, {}));
    totals = gather(builder, totals, groupOf, 1);
  }
  return lessMultiple(builder, sums, alongChannels(filter.zero), totals);
}

Value centeredMatMul(Builder& builder, const Quantized& a, const Quantized& b) {
  Quantized left = shifted(builder, a, DType::U8);
  Quantized right = shifted(builder, b, DType::I8);
  Integers added;
  if (left.data->type.rank() == 1) {
    left.data = unsqueeze(builder, left.data, {0});
    added.push_back(-2);
  }
  if (right.data->type.rank() == 1) {
    right.data = unsqueeze(builder, right.data, {1});
    added.push_back(-1);
  }
  Value sums = sumOfProducts(builder, left.data, right.data);
  const sym::Expr depth = left.data->type.shape.back();
  if (!isKnownZero(left.zero)) {
    const Value totals = sumOfProducts(builder, ones(builder, DType::U8, {1, depth}), right.data);
    sums = lessMultiple(builder, sums, left.zero, totals);
  }
  if (!isKnownZero(right.zero)) {
    const Value totals = sumOfProducts(builder, left.data, ones(builder, DType::I8, {depth, 1}));
    sums = lessMultiple(builder, sums, right.zero, lessZeros(builder, totals, left.zero, depth));
  }
  return added.empty() ? sums : squeeze(builder, sums, added);
}

}  // namespace kiln::ops
