#include "schedule/steps.h"

#include <numeric>

namespace kiln::schedule {

Group groupOf(const ir::Value& result, const ir::Compute& compute, const std::string& origin) {
  return {result, compute.axes, compute.axes, simplified(compute).body, std::nullopt, {origin}};
}

Group copyOf(const ir::Value& result, const ir::Value& source, const std::string& origin) {
  const sym::Exprs axes = ir::makeAxes(source->type.shape);
  return groupOf(result, {axes, ir::load(source, axes)}, origin);
}

ir::Compute simplified(ir::Compute compute) {
  sym::Substitution zeros;
  for (const sym::Expr& axis : compute.axes) {
    if (sym::extentOf(axis) == 1) zeros[axis] = 0;
  }
  compute.body = transform(substitute(compute.body, zeros), [](const ir::Scalar& node) {
    if (!node->tensor || !node->tensor->constant || node->tensor->constant->elementCount() != 1) return node;
    const Tensor& tensor = *node->tensor->constant;
    return isFloat(tensor.dtype()) ? ir::constant(tensor.dtype(), tensor.toFloats()[0])
                                   : ir::integerConstant(tensor.dtype(), tensor.toIntegers()[0]);
  });
  return compute;
}

AxisOrder rowMajorOrder(size_t rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder orderEndingIn(size_t rank, size_t innermost) {
  AxisOrder order = rowMajorOrder(rank);
  std::erase(order, innermost);
  order.push_back(innermost);
  return order;
}

}  // namespace kiln::schedule
