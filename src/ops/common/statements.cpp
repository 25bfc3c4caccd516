#include "ops/common/statements.h"

namespace kiln::ops {

using namespace ir;
using Kind = Statement::Kind;

Value addOutput(Routine& routine, Type type) {
  routine.initial.emplace_back();
  return routine.outputs.emplace_back(makeValue(std::move(type)));
}

Value addOutput(Routine& routine, const Compute& initial) {
  routine.initial.push_back(initial);
  return routine.outputs.emplace_back(makeValue(initial.type()));
}

Value addLocal(Routine& routine, Type type) {
  return routine.locals.emplace_back(makeValue(std::move(type)));
}

Scalar addVariable(Routine& routine, DType dtype) { return load(addLocal(routine, {dtype, {}}), {}); }

Statement assign(const Scalar& place, const Scalar& value) {
  if (place->kind == ScalarNode::Kind::Bind) {
    return withIndex(place->indices[0], place->operands[0], {assign(place->operands[1], value)});
  }
  ensure(place->kind == ScalarNode::Kind::Load && place.dtype() == value.dtype(),
         "a value does not suit its place");
  return {.kind = Kind::Store, .target = place->tensor, .indices = place->indices, .value = value};
}

Statement ifThen(const Scalar& condition, Statements body, Statements otherwise) {
  return {.kind = Kind::If, .value = condition, .body = std::move(body), .otherwise = std::move(otherwise)};
}

Statement withIndex(const sym::Expr& index, const Scalar& value, Statements body) {
  return {.kind = Kind::Bind, .indices = {index}, .value = value, .body = std::move(body)};
}

Statement forEach(const sym::Expr& index, Statements body) {
  return {.kind = Kind::For, .indices = {index}, .body = std::move(body)};
}

Statement forAll(std::span<const sym::Expr> indices, Statements body) {
  if (indices.empty()) return block(std::move(body));
  return forEach(indices.front(), {forAll(indices.subspan(1), std::move(body))});
}

Statement repeatWhile(const Scalar& condition, const sym::Expr& limit, Statements body) {
  return {.kind = Kind::For,
          .indices = {sym::index("round", limit)},
          .value = condition,
          .body = std::move(body)};
}

Statement block(Statements body) {
  return body.size() == 1 ? std::move(body.front()) : ifThen(constant(DType::Bool, 1), std::move(body));
}

}  // namespace kiln::ops
