#include "frontend/onnx/broadcasting.h"

#include <algorithm>

#include "frontend/onnx/size_logic.h"
#include "ops/movement/movement.h"

namespace kiln::frontend::onnx {
namespace {

bool atMostOne(const sym::Expr& size) { return sym::provesAtMost(size, 1); }

bool mayStretch(const Context& context, const sym::Expr& size) {
  if (size.isConstant()) return size == 1;
  std::set<sym::Expr> symbols;
  sym::collectSymbols(size, symbols);
  return atMostOne(size) ||
         (!std::ranges::includes(context.scope.import().inputSymbols, symbols) && isEqual(size, 1) != 0);
}

sym::Expr commonSize(const Context& context, const sym::Expr& a, const sym::Expr& b) {
  if (a == b || b == 1) return a;
  if (!mayStretch(context, a)) return b.isConstant() && !a.isConstant() ? b : a;
  if (!mayStretch(context, b) || atMostOne(a)) return b;
  return atMostOne(b) ? a : context.builder.nameSize(choose(isEqual(a, 1), b, a));
}

ir::Shape commonShape(const Context& context, ir::Shape a, ir::Shape b) {
  a.insert(a.begin(), std::max(a.size(), b.size()) - a.size(), 1);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t axis = 0; axis < a.size(); ++axis) a[axis] = commonSize(context, a[axis], b[axis]);
  return a;
}

void requireFits(const Context& context, const sym::Expr& size, const sym::Expr& target) {
  const sym::Expr stretches = mayStretch(context, size) ? isEqual(size, 1) : 0;
  context.require(sym::max(isEqual(size, target), stretches) - 1, "cannot broadcast a size of {} to {}",
                  {size, target});
}

ir::Value stretch(const Context& context, ir::Value x, const ir::Shape& shape) {
  for (int64_t axis = 0; axis < x->type.rank(); ++axis) {
    const sym::Expr size = x->type.shape[axis];
    const sym::Expr& target = shape[axis + shape.size() - x->type.rank()];
    if (size == 1 || size == target || !mayStretch(context, size)) continue;
    requireFits(context, size, target);
    x = ops::sliceAxis(context.builder, x, axis, 0, target, isLess(1, size));
  }
  return x;
}

}  // namespace

ir::Values alignOperands(const Context& context, ir::Values operands) {
  ir::Shape shape;
  for (const ir::Value& operand : operands) shape = commonShape(context, shape, operand->type.shape);
  for (ir::Value& operand : operands) operand = stretch(context, operand, shape);
  return operands;
}

ir::Value expand(const Context& context, ir::Value x, ir::Shape shape) {
  const ir::Shape common = commonShape(context, x->type.shape, shape);
  shape.insert(shape.begin(), common.size() - shape.size(), 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) requireFits(context, shape[axis], common[axis]);
  x = stretch(context, std::move(x), common);
  return ops::broadcastTo(context.builder, x, common);
}

}  // namespace kiln::frontend::onnx
