#include "ops/indexing/compact.h"

#include <algorithm>

#include "ops/common/formulas.h"
#include "ops/common/operands.h"
#include "ops/common/statements.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/routine_kinds.h"
#include "ops/table.h"
#include "sym/bounds.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

Routine defineCompact(Call& call) {
  const Value& mask = call[0];
  checkRank(mask, 1, "a condition");
  if (mask->type.dtype != DType::Bool)
    throw ModelError("needs a bool condition, not {}", mask->type.toString());
  Routine routine;
  const Value positions = addOutput(routine, Type{DType::I64, mask->type.shape});
  const Scalar total = load(addOutput(routine, Type{DType::I64, {}}), {});
  const Scalar count = addVariable(routine, DType::I64);
  const Expr i = sym::index("i", mask->type.shape[0]);
  // Every position is written, and stays if it is true. A branch would often be mispredicted.
  routine.body = {assign(count, indexValue(0)),
                  forEach(i, {assign(loadAt(positions, {0}, 0, count), indexValue(i)),
                              assign(count, count + ir::cast(DType::I64, load(mask, {i})))}),
                  assign(total, count)};
  return routine;
}

Compute defineUnravel(Call& call) {
  const Value& positions = call[0];
  checkRank(positions, 1, "positions");
  const auto& shape = call.attributes.get<Exprs>("shape");
  const Exprs axes = makeAxes({std::ssize(shape), positions->type.shape[0]});
  Scalar rest = load(positions, {axes[1]});
  Scalar index = indexValue(0);
  for (int64_t axis = std::ssize(shape); axis-- > 0;) {
    const Scalar size = indexValue(shape[axis]);
    index = when({axis - axes[0]}, axis == 0 ? rest : ir::apply(Arithmetic::Rem, {rest, size}), index);
    rest = rest / size;
  }
  return {axes, index};
}

}  // namespace

const Op kCompact{.name = "compact",
                  .doc =
                      "For a bool vector, an int64 vector as long that starts with the positions of its true "
                      "elements, and their number. The rest of the vector is undefined.",
                  .operands = {"mask"},
                  .results = {"positions", "count"},
                  .traits = Trait::Internal,
                  .routine = defineCompact};
const Op kUnravel{.name = "unravel",
                  .doc = "The indices [rank, positions] of an int64 vector of row-major positions in shape.",
                  .operands = {"positions"},
                  .attributes = {{"shape", Takes::Sizes}},
                  .traits = Trait::Internal,
                  .compute = defineUnravel};

extern const Family kCompactions{"Indexing", {&kCompact, &kUnravel}};

/// A true element goes after those before it. One step more, which has no element, stores their number.
std::optional<RoutineKind> kindOfCompaction(const Op& op, Call& call) {
  if (&op != &kCompact) return std::nullopt;
  const Expr& length = call[0]->type.shape[0];
  const Expr step = sym::index("i", length + 1);
  const Scalar isTrue = when({length - 1 - step}, load(call[0], {step}), constant(DType::Bool, 0));
  const auto write = [=](const Values& outputs, const Scalar& count) {
    return Statements{
        ifThen(isTrue, {assign(loadAt(outputs[0], {0}, 0, count), indexValue(step))}),
        ifThen(ir::equal(indexValue(step), indexValue(length)), {assign(load(outputs[1], {}), count)})};
  };
  return Scan{.step = step,
              .element = {ir::cast(DType::I64, isTrue)},
              .totals = plainTotals(DType::I64, indexValue(0), ir::operator+),
              .exclusive = true,
              .write = write};
}

Value truePositions(Builder& builder, const Value& mask) {
  const Values compacted = builder.addMany(kCompact, {mask}, {});
  const Value& count = compacted[1];
  const int64_t most = std::min(sym::rangeOf(mask->type.shape[0]).highest, sym::kMaxSize);
  if (most == 0) return compacted[0];
  const Expr size =
      count->constant ? Expr(count->constant->toIntegers()[0]) : builder.readSizes(count, {0, most})[0];
  return sliceAxis(builder, compacted[0], 0, 0, size);
}

Value nonZero(Builder& builder, const Value& x) {
  const Value mask = reshape(builder, ops::cast(builder, x, DType::Bool), {x->type.elementCount()});
  return builder.add(kUnravel, {truePositions(builder, mask)}, {{"shape", x->type.shape}});
}

}  // namespace kiln::ops
