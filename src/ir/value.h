#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/dtype.h"
#include "support/tensor.h"
#include "sym/expr.h"

namespace kiln::ir {

using Shape = sym::Exprs;

struct Type {
  DType dtype = DType::F32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  sym::Expr elementCount() const { return sym::product(shape); }
  /// The sizes, if none is symbolic.
  std::optional<Tensor::Dims> staticShape() const;
  /// "f32[batch, 3]"
  std::string toString() const;

  friend bool operator==(const Type&, const Type&) = default;
};

struct ValueInfo {
  Type type;
  /// Only inputs need one.
  std::string name;
  /// A constant belongs to no block and has no node.
  std::optional<Tensor> constant;
};

/// An immutable SSA value, identified by its address. It does not point at its producer, so a deep graph
/// is never a deep chain of owners. Never let the order of addresses reach a result.
using Value = std::shared_ptr<const ValueInfo>;
using Values = std::vector<Value>;

Value makeValue(Type type, std::string name = {});
Value makeConstant(Tensor tensor);

}  // namespace kiln::ir
