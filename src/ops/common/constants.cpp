#include "ops/common/constants.h"

#include "support/element.h"

namespace kiln::ops {

ir::Value scalar(DType dtype, double value) {
  return ir::makeConstant(Tensor::fromFloats(dtype, {}, {&value, 1}));
}

ir::Value integerScalar(DType dtype, int64_t value) {
  return ir::makeConstant(Tensor::fromIntegers(dtype, {}, {&value, 1}));
}

std::optional<double> soleElement(const ir::Value& value) {
  if (!value->constant || value->constant->elementCount() != 1) return std::nullopt;
  return readFloat(value->type.dtype, value->constant->data());
}

}  // namespace kiln::ops
