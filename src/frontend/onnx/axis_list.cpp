#include "frontend/onnx/axis_list.h"

#include "frontend/onnx/model_reader.h"
#include "frontend/onnx/size_logic.h"
#include "ops/movement/concat.h"

namespace kiln::frontend::onnx {

AxisList::AxisList(const Context& context, const ir::Value& operand, int64_t rank, int64_t fallbackCount)
    : context_(context), rank_(rank) {
  if (rank > int64_t{kMaxRank}) throw ModelError("gives {} axes, and the limit is {}", rank, kMaxRank);
  if (const auto axes = operand ? context.constantIntegers(operand) : ir::axisRange(0, fallbackCount)) {
    for (const int64_t axis : ir::normalizeAxes(*axes, rank)) axes_.emplace_back(axis);
    return;
  }
  if (sym::provesLess(rank, operand->type.elementCount())) {
    throw ModelError("lists {} axes of a tensor of rank {}", operand->type.elementCount(), rank);
  }
  // A range would be checked only if the axis is used, and that of a vector simplifies to 0.
  for (const sym::Expr& axis : context.sizes(operand, {-sym::kMaxSize, sym::kMaxSize})) {
    context.require(sym::min(axis + rank, rank - 1 - axis), "has no axis {} in a tensor of rank {}",
                    {axis, rank});
    axes_.push_back(sym::mod(axis, rank));
  }
  for (int64_t axis = 0; axis < rank; ++axis) context.require(1 - lists(axis), "lists axis {} twice", {axis});
}

std::optional<ir::Integers> AxisList::constants() const { return ir::Type{.shape = axes_}.staticShape(); }

sym::Expr AxisList::lists(int64_t axis) const {
  sym::Expr count = 0;
  for (const sym::Expr& listed : axes_) count += isEqual(listed, axis);
  return count;
}

sym::Exprs AxisList::spread(const sym::Exprs& values, sym::Exprs defaults) const {
  if (values.size() != size()) throw ModelError("has {} values for {} axes", values.size(), size());
  for (int64_t axis = 0; axis < rank_; ++axis) {
    defaults[axis] *= 1 - lists(axis);
    for (size_t i = 0; i < size(); ++i) defaults[axis] += isEqual(axes_[i], axis) * values[i];
  }
  // Symbols keep the formulas above out of the indices of kernels.
  if (!constants())
    return context_.builder.readSizes(ops::sizes(context_.builder, defaults, {rank_}),
                                      {-2 * sym::kMaxSize, 2 * sym::kMaxSize});
  return defaults;
}

ir::Shape AxisList::removeFrom(const ir::Shape& shape) const {
  ir::Shape result(rank_ - size());
  for (int64_t position = 0; position < std::ssize(result); ++position) {
    for (int64_t axis = 0; axis < rank_; ++axis) result[position] += isUnlisted(axis, position) * shape[axis];
    result[position] = named(result[position]);
  }
  return result;
}

ir::Shape AxisList::insertInto(const ir::Shape& shape) const {
  ir::Shape result;
  for (int64_t axis = 0; axis < rank_; ++axis) {
    sym::Expr size = lists(axis);
    for (int64_t position = 0; position < std::ssize(shape); ++position)
      size += isUnlisted(axis, position) * shape[position];
    result.push_back(named(size));
  }
  return result;
}

sym::Expr AxisList::isUnlisted(int64_t axis, int64_t position) const {
  sym::Expr listedBefore = 0;
  for (const sym::Expr& listed : axes_) listedBefore += isLess(listed, axis);
  return sym::min(1 - lists(axis), isEqual(axis - listedBefore, position));
}

sym::Expr AxisList::named(const sym::Expr& size) const {
  return constants() ? size : context_.builder.nameSize(size);
}

}  // namespace kiln::frontend::onnx
