#include "passes/common/constants.h"

#include <algorithm>
#include <cmath>

#include "passes/common/rewriter.h"
#include "support/element.h"

namespace kiln::passes {

using namespace ir;

bool isPerChannel(const Value& value, int64_t axisFromEnd) {
  if (!value->constant) return false;
  const int64_t count = value->constant->elementCount();
  const int64_t axis = value->type.rank() - 1 - axisFromEnd;
  return count == 1 || (count > 0 && axis >= 0 && value->constant->shape()[axis] == count);
}

std::optional<Reals> perChannel(const Value& value, int64_t axisFromEnd, size_t channels) {
  if (!isPerChannel(value, axisFromEnd)) return std::nullopt;
  Reals values = value->constant->toFloats();
  if (values.size() == 1) return Reals(channels, values[0]);
  return values.size() == channels ? std::optional(std::move(values)) : std::nullopt;
}

Value channelConstant(DType dtype, const Reals& values, int64_t axisFromEnd) {
  Tensor::Dims shape(axisFromEnd + 1, 1);
  shape.front() = std::ssize(values);
  return makeConstant(Tensor::fromFloats(dtype, shape, values));
}

bool areFinite(DType dtype, const Reals& values) {
  return std::ranges::all_of(values, [&](double value) { return std::isfinite(roundTo(dtype, value)); });
}

double smallestNormal(DType dtype) {
  if (dtype == DType::F16) return 0x1p-14;
  return dtype == DType::F64 ? 0x1p-1022 : 0x1p-126;
}

bool mayRewrite(const Value& constant, int64_t uses) {
  return uses <= 1 || constant->constant->byteCount() <= kSmallConstantBytes;
}

Value scaledConstant(const Tensor& tensor, DType dtype, const Reals& factors, int64_t run) {
  const Tensor source = tensor.contiguous();
  Tensor result = Tensor::allocate(dtype, tensor.shape());
  const int64_t count = tensor.elementCount();
  const int64_t sourceBytes = byteSize(source.dtype());
  const int64_t resultBytes = byteSize(dtype);
  double largest = 0;
  size_t factor = 0;
  for (int64_t first = 0; first < count; first += run) {
    for (int64_t i = first; i < first + run; ++i) {
      const double element = readFloat(source.dtype(), source.data() + i * sourceBytes);
      const double product = element * factors[factor];
      if (std::isfinite(element)) largest = std::max(largest, std::abs(product));
      writeFloat(dtype, result.mutableData() + i * resultBytes, product);
    }
    if (++factor == factors.size()) factor = 0;
  }
  const bool fits = largest == 0 || (largest >= smallestNormal(dtype) && areFinite(dtype, {largest}));
  return fits ? makeConstant(std::move(result)) : nullptr;
}

}  // namespace kiln::passes
