#include "ops/common/operands.h"

namespace kiln::ops {

void checkFloat(const ir::Value& value) {
  if (!isFloat(value->type.dtype)) throw ModelError("needs floats, not {}", value->type.toString());
}

void checkBytes(const ir::Value& value) {
  if (!isByte(value->type.dtype)) throw ModelError("needs 8-bit integers, not {}", value->type.toString());
}

void checkSameDType(const ir::Value& a, const ir::Value& b) {
  if (a->type.dtype != b->type.dtype) {
    throw ModelError("needs operands of one dtype, not {} and {}", a->type.toString(), b->type.toString());
  }
}

void checkRank(const ir::Value& value, int64_t rank, std::string_view role) {
  if (value->type.rank() != rank) {
    throw ModelError("needs {} of rank {}, not {}", role, rank, value->type.toString());
  }
}

void checkLeastRank(const ir::Value& value, int64_t rank, std::string_view role) {
  if (value->type.rank() < rank) {
    throw ModelError("needs {} of rank {} or more, not {}", role, rank, value->type.toString());
  }
}

const sym::Exprs& perAxis(const ir::Attributes& attributes, std::string_view name, const ir::Value& x) {
  const auto& entries = attributes.get<sym::Exprs>(name);
  if (entries.size() != x->type.shape.size()) {
    throw ModelError("needs one entry of {} for each axis of {}, not {}", quote(name), x->type.toString(),
                     sym::toString(entries));
  }
  return entries;
}

void requireSizes(ir::Call& call, const ir::Shape& shape) {
  for (const sym::Expr& size : shape) call.requireNonNegative(size, "gives the negative size {}", {size});
}

}  // namespace kiln::ops
