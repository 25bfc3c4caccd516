#include "frontend/onnx/broadcasting.h"

#include <algorithm>

#include "frontend/onnx/product_inputs.h"
#include "frontend/onnx/size_logic.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/movement/pad.h"

namespace kiln::frontend::onnx {
namespace {

/// What is broadcast: an operand of arithmetic, or a factor of a product.
enum class Role : uint8_t { Operand, Factor };

bool atMostOne(const Context& context, const sym::Expr& size) {
  return sym::provesAtMost(context.builder.assumed(size), 1);
}

/// The inputs that two plain dimensions come from, if the node is their sole junction.
std::optional<std::set<std::string>> sourcesJoined(const Context& context, const sym::Expr& a,
                                                   const sym::Expr& b) {
  Import& import = context.scope.import();
  if (!import.sourcesOfSizes.contains(a) || !import.sourcesOfSizes.contains(b)) return std::nullopt;
  std::set<std::string> sources = import.sourcesOfSizes.at(a);
  sources.insert(import.sourcesOfSizes.at(b).begin(), import.sourcesOfSizes.at(b).end());
  const auto [entry, isNew] = import.junctions.try_emplace(sources, nullptr);
  if (isNew && isSoleJunction(import.model, context.node(), sources)) entry->second = &context.node();
  return entry->second == &context.node() ? std::optional(sources) : std::nullopt;
}

bool mayStretch(const Context& context, Role role, const sym::Expr& size, const sym::Expr& other) {
  if (size.isConstant()) return size == 1;
  if (atMostOne(context, size)) return true;
  if (isEqual(size, 1) == 0) return false;
  const Import& import = context.scope.import();
  std::set<sym::Expr> symbols;
  sym::collectSymbols(size, symbols);
  const auto followsInputs = [&](const sym::Expr& symbol) { return import.sourcesOfSizes.contains(symbol); };
  if (!std::ranges::all_of(symbols, followsInputs)) return role == Role::Operand;
  if (!import.stretchesDimensions || import.batch) return false;
  if (role == Role::Factor || context.feedsProducts()) {
    if (other.isConstant()) return size.isSymbol();
    return size != other && !(role == Role::Factor && context.feedsProducts()) &&
           sourcesJoined(context, size, other);
  }
  return std::ranges::none_of(symbols,
                              [&](const sym::Expr& symbol) { return sym::dependsOn(other, symbol); });
}

sym::Expr commonSize(const Context& context, Role role, const sym::Expr& a, const sym::Expr& b) {
  if (a == b || b == 1) return a;
  if (!mayStretch(context, role, a, b)) return b.isConstant() && !a.isConstant() ? b : a;
  if (!mayStretch(context, role, b, a) || atMostOne(context, a)) return b;
  if (atMostOne(context, b)) return a;
  sym::Expr common = context.builder.nameSize(choose(isEqual(a, 1), b, a));
  if (role == Role::Factor || context.feedsProducts()) {
    // From here on it is treated as an input's dimension.
    if (auto sources = sourcesJoined(context, a, b))
      context.scope.import().sourcesOfSizes[common] = std::move(*sources);
  }
  return common;
}

ir::Shape commonShape(const Context& context, Role role, ir::Shape a, ir::Shape b) {
  a.insert(a.begin(), std::max(a.size(), b.size()) - a.size(), 1);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t axis = 0; axis < a.size(); ++axis) a[axis] = commonSize(context, role, a[axis], b[axis]);
  return a;
}

void requireFits(const Context& context, Role role, const sym::Expr& size, const sym::Expr& target) {
  const std::string message = "cannot broadcast a size of {} to {}";
  if (mayStretch(context, role, size, target)) {
    context.require(sym::max(isEqual(size, target), isEqual(size, 1)) - 1, message, {size, target});
  } else {
    context.requireEqual(size, target, message);
  }
}

/// A step that is 0 or 1 only at run time would keep the innermost axis from being read in whole vectors.
ir::Value stretchInnermost(ir::Builder& builder, const ir::Value& x, int64_t axis, const sym::Expr& target) {
  const sym::Expr& size = x->type.shape[axis];
  const auto resized = [&](const sym::Expr& length) {
    sym::Exprs after(x->type.rank());
    after[axis] = length - size;
    return ops::pad(builder, x, sym::Exprs(x->type.rank()), after, ops::scalar(x->type.dtype, 0));
  };
  const ir::Value isSingle = ops::cast(builder, ops::sizes(builder, {isLess(size, 2)}, {}), DType::Bool);
  const ir::Value first = resized(1);
  return ops::select(builder, isSingle, first, resized(target));
}

ir::Value stretch(const Context& context, Role role, ir::Value x, const ir::Shape& shape) {
  for (int64_t axis = 0; axis < x->type.rank(); ++axis) {
    const sym::Expr size = x->type.shape[axis];
    const sym::Expr& target = shape[axis + shape.size() - x->type.rank()];
    if (size == 1 || size == target || !mayStretch(context, role, size, target)) continue;
    requireFits(context, role, size, target);
    const bool isInnermost = sym::product(std::span(x->type.shape).subspan(axis + 1)) == 1;
    x = isInnermost && !atMostOne(context, size)
            ? stretchInnermost(context.builder, x, axis, target)
            : ops::sliceAxis(context.builder, x, axis, 0, target, isLess(1, context.builder.assumed(size)));
  }
  return x;
}

}  // namespace

ir::Values alignOperands(const Context& context, ir::Values operands) {
  ir::Shape shape;
  for (const ir::Value& operand : operands)
    shape = commonShape(context, Role::Operand, shape, operand->type.shape);
  for (ir::Value& operand : operands) operand = stretch(context, Role::Operand, operand, shape);
  return operands;
}

ir::Value expand(const Context& context, ir::Value x, ir::Shape shape) {
  const ir::Shape common = commonShape(context, Role::Operand, x->type.shape, shape);
  shape.insert(shape.begin(), common.size() - shape.size(), 1);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    requireFits(context, Role::Operand, shape[axis], common[axis]);
  x = stretch(context, Role::Operand, std::move(x), common);
  return ops::broadcastTo(context.builder, x, common);
}

ir::Value stretchTo(const Context& context, ir::Value x, const ir::Shape& shape) {
  if (x->type.rank() > std::ssize(shape)) return x;
  return stretch(context, Role::Operand, std::move(x), shape);
}

ir::Values alignFactors(const Context& context, const ir::Value& a, const ir::Value& b) {
  ir::Values factors{a, b};
  if (a->type.rank() < 3 || b->type.rank() < 3) return factors;
  const auto batchOf = [](const ir::Value& x) {
    return ir::Shape(x->type.shape.begin(), x->type.shape.end() - 2);
  };
  const ir::Shape batch = commonShape(context, Role::Factor, batchOf(a), batchOf(b));
  for (ir::Value& factor : factors) {
    ir::Shape shape = batch;
    shape.insert(shape.end(), factor->type.shape.end() - 2, factor->type.shape.end());
    factor = stretchFactor(context, factor, shape);
  }
  return factors;
}

sym::Expr commonSizeOfFactors(const Context& context, const sym::Expr& a, const sym::Expr& b) {
  return commonSize(context, Role::Factor, a, b);
}

ir::Value stretchFactor(const Context& context, ir::Value x, const ir::Shape& shape) {
  return stretch(context, Role::Factor, std::move(x), shape);
}

}  // namespace kiln::frontend::onnx
