#include <algorithm>

#include "frontend/onnx/batch_change.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/size_logic.h"
#include "ir/control_flow.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/reductions/reduce.h"

namespace kiln::frontend::onnx {
namespace {

/// Gives 0 and -1 their meaning at run time, in a target that is not known before.
ir::Value resolveAtRunTime(Context& context, const ir::Type& from, ir::Value target, int64_t rank) {
  ir::Builder& builder = context.builder;
  const auto replace = [&](int64_t special, const ir::Value& size) {
    return ops::select(builder, ops::equal(builder, target, ops::integerScalar(DType::I64, special)), size,
                       target);
  };
  ir::Shape copied = from.shape;
  copied.resize(rank);
  if (!context.flag("allowzero")) target = replace(0, ops::sizes(builder, copied, {rank}));
  const ir::Value others =
      ops::reduce(builder, ops::kReduceProd, replace(-1, ops::integerScalar(DType::I64, 1)), {0}, false);
  return replace(-1, ops::div(builder, ops::sizes(builder, {from.elementCount()}, {}), others));
}

ir::Shape resolveTarget(Context& context, const ir::Type& from, ir::Shape target) {
  for (int64_t axis = 0; axis < std::ssize(target); ++axis) {
    if (target[axis] != 0 || context.flag("allowzero")) continue;
    if (axis >= from.rank())
      throw ModelError("copies axis {} of {}, which has no such axis", axis, from.toString());
    target[axis] = from.shape[axis];
  }
  if (std::ranges::count(target, -1) > 1)
    throw ModelError("has more than one -1 in the shape {}", sym::toString(target));
  target = reshapeOverBatch(context, from.shape, target);
  if (const auto inferred = std::ranges::find(target, -1); inferred != target.end()) {
    const sym::Expr others = -sym::product(target);
    *inferred = sym::floorDiv(from.elementCount(), others);
    if (context.flag("allowzero") && *inferred * others != from.elementCount())
      context.require(others - 1, "has both 0 and -1 in its shape, which leaves the -1 open");
  }
  return target;
}

/// Whether `other` is sure to be 0 where `size` is. That is shown only for a product of symbols.
bool vanishesWith(const sym::Expr& size, const sym::Expr& other) {
  std::set<sym::Expr> symbols;
  sym::collectSymbols(size, symbols);
  const sym::Expr product = sym::product(sym::Exprs(symbols.begin(), symbols.end()));
  const auto factor = sym::floorDiv(size, product).constant();
  return size == other ||
         (factor && product * *factor == size && std::ranges::all_of(symbols, [&](const sym::Expr& symbol) {
            return sym::substitute(other, {{symbol, 0}}) == 0;
          }));
}

/// What follows if formulas in a target turn out to be 0, and so copy the sizes of the input.
struct LateCopies {
  /// 1 if one copies a size other than 0, and otherwise 0.
  sym::Expr happen = 0;
  /// The target with those copies made.
  ir::Shape target;
  bool onlyIfEmpty = true;
  /// Whether one is computed from dimensions, and is not merely a dimension.
  bool areComputed = false;
};

LateCopies lateCopiesOf(const Context& context, const ir::Type& from, const ir::Shape& target) {
  LateCopies copies{.target = target};
  if (context.flag("allowzero")) return copies;
  for (size_t axis = 0; axis < std::min(target.size(), from.shape.size()); ++axis) {
    const sym::Expr& size = target[axis];
    if (size == 0) copies.target[axis] = from.shape[axis];
    if (size.isConstant() || isLess(size, 1) == 0 || vanishesWith(size, from.shape[axis])) continue;
    copies.happen = sym::max(copies.happen, sym::min(isLess(size, 1), from.shape[axis]));
    copies.target[axis] = size + isLess(size, 1) * from.shape[axis];
    copies.onlyIfEmpty = copies.onlyIfEmpty && vanishesWith(size, from.elementCount());
    copies.areComputed = copies.areComputed || !size.isSymbol();
  }
  return copies;
}

/// The usual run keeps its plain formulas, and with them its plain indices.
ir::Value reshapeEitherWay(Context& context, const ir::Shape& target, const LateCopies& copies) {
  const ir::Value& x = context[0];
  FoldingBuilder copying(&context.builder);
  ir::Shape copied = copies.target;
  for (sym::Expr& size : copied) size = copying.nameSize(size);
  Context inCopying = context.inside(copying);
  const ir::Value unusual = ops::reshape(copying, x, resolveTarget(inCopying, x->type, copied));

  FoldingBuilder plain(&context.builder);
  Context inPlain = context.inside(plain);
  const ir::Value usual = ops::reshape(plain, x, resolveTarget(inPlain, x->type, target));

  const ir::Value happens =
      ops::cast(context.builder, ops::sizes(context.builder, {copies.happen}, {}), DType::Bool);
  return ir::addIf(context.builder, happens, copying.finishUsed({}, {unusual}), plain.finishUsed({}, {usual}))
      .front();
}

ir::Value reshapeToFormulas(Context& context, const ir::Shape& target) {
  const ir::Value& x = context[0];
  const LateCopies copies = lateCopiesOf(context, x->type, target);
  if (copies.happen != 0) {
    // An empty input fits the copied sizes only through a -1, or through a second size of 0.
    const bool canFit = !copies.onlyIfEmpty || std::ranges::count(target, -1) > 0;
    // The sizes that a branch gives are new symbols, so what was known of them is lost.
    const bool needsFormulas = copies.areComputed || context.scope.import().batch || context.feedsProducts();
    if (canFit && !needsFormulas) return reshapeEitherWay(context, target, copies);
    sym::Expr smallest = 1;
    for (const sym::Expr& size : copies.target) smallest = sym::min(smallest, size);
    context.require(sym::max(-copies.happen, smallest - 1),
                    "has a size that is 0 only at run time, where ONNX copies the input's size instead\n"
                    "  hint: set allowzero to keep the 0, or import the model with these shapes");
  }
  return ops::reshape(context.builder, x, resolveTarget(context, x->type, target));
}

ir::Value reshape(Context& context) {
  const ir::Value& x = context[0];
  const ir::Value target = ops::cast(context.builder, context.ofRank(1, 1), DType::I64);
  const int64_t rank = target->type.shape[0].constant().value_or(0);
  if (rank > int64_t{kMaxRank}) throw ModelError("gives {} axes, and the limit is {}", rank, kMaxRank);
  bool isKnown = true;
  for (int64_t axis = 0; axis < rank; ++axis) isKnown = isKnown && context.builder.knownElement(target, axis);
  if (isKnown) return reshapeToFormulas(context, context.sizes(target, {-1, sym::kMaxSize}));
  return ops::reshape(context.builder, x, context.sizes(resolveAtRunTime(context, x->type, target, rank)));
}

}  // namespace

Converters reshapeConverters() { return {{"Reshape", reshape}}; }

}  // namespace kiln::frontend::onnx
