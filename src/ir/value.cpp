#include "ir/value.h"

namespace kiln::ir {

std::optional<Tensor::Dims> Type::staticShape() const {
  Tensor::Dims dims;
  for (const sym::Expr& size : shape) {
    if (!size.isConstant()) return std::nullopt;
    dims.push_back(size.offset());
  }
  return dims;
}

std::string Type::toString() const { return std::string(shortName(dtype)) + sym::toString(shape); }

Value makeValue(Type type, std::string name) {
  return std::make_shared<const ValueInfo>(ValueInfo{std::move(type), std::move(name), std::nullopt});
}

Value makeConstant(Tensor tensor) {
  Type type{tensor.dtype(), Shape(tensor.shape().begin(), tensor.shape().end())};
  return std::make_shared<const ValueInfo>(ValueInfo{std::move(type), {}, std::move(tensor)});
}

}  // namespace kiln::ir
