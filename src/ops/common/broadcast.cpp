#include "ops/common/broadcast.h"

#include <algorithm>

namespace kiln::ops {
namespace {

/// Constants come first, then bare symbols, then shorter sums.
size_t complexity(const sym::Expr& size) {
  if (size.isConstant()) return 0;
  return size.isSymbol() ? 1 : 1 + size.terms().size();
}

/// The size of the axis that is `distance` from the end, where missing axes have size 1.
sym::Expr sizeFromEnd(const ir::Shape& shape, size_t distance) {
  return distance <= shape.size() ? shape[shape.size() - distance] : 1;
}

}  // namespace

sym::Expr unifySizes(ir::Call& call, const sym::Expr& a, const sym::Expr& b, const std::string& message) {
  if (a == b) return a;
  call.requireEqual(a, b, message);
  return complexity(b) < complexity(a) ? b : a;
}

ir::Shape broadcastShapes(ir::Call& call, const ir::Shape& a, const ir::Shape& b) {
  ir::Shape shape;
  for (size_t distance = std::max(a.size(), b.size()); distance > 0; --distance) {
    const sym::Expr left = sizeFromEnd(a, distance);
    const sym::Expr right = sizeFromEnd(b, distance);
    if (left == 1 || right == 1 || left == right) {
      shape.push_back(left == 1 ? right : left);
      continue;
    }
    const std::string message = fmt::format("cannot broadcast {} with {}: size {{}} against {{}}",
                                            sym::toString(a), sym::toString(b));
    shape.push_back(unifySizes(call, left, right, message));
  }
  return shape;
}

void requireBroadcastsTo(ir::Call& call, const ir::Shape& from, const ir::Shape& to) {
  const std::string failure =
      fmt::format("cannot broadcast {} to {}", sym::toString(from), sym::toString(to));
  if (from.size() > to.size()) throw ModelError(failure);
  for (size_t distance = from.size(); distance > 0; --distance) {
    const sym::Expr size = sizeFromEnd(from, distance);
    if (size != 1) call.requireEqual(size, sizeFromEnd(to, distance), failure + ": size {} against {}");
  }
}

ir::Scalar loadBroadcast(const ir::Value& value, std::span<const sym::Expr> axes) {
  const auto own = axes.last(value->type.shape.size());
  return ir::load(value, {own.begin(), own.end()});
}

BroadcastOperands broadcastOperands(ir::Call& call) {
  ir::Shape shape;
  for (const ir::Value& input : call.inputs) shape = broadcastShapes(call, shape, input->type.shape);
  BroadcastOperands result{ir::makeAxes(shape), {}};
  for (const ir::Value& input : call.inputs) result.operands.push_back(loadBroadcast(input, result.axes));
  return result;
}

}  // namespace kiln::ops
