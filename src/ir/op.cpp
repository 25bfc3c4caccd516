#include "ir/op.h"

#include <algorithm>

#include "sym/bounds.h"

namespace kiln::ir {

const Value& Call::operator[](size_t position) const {
  const Value& operand = operandAt(inputs, attributes, position);
  if (!operand) throw ModelError("lacks input {}", position);
  return operand;
}

bool Op::takes(std::string_view attribute) const {
  return attribute == kAbsent || std::ranges::count(attributes, attribute, &Parameter::name) > 0;
}

void Call::requireNonNegative(const sym::Expr& slack, std::string message, sym::Exprs details) {
  if (sym::provesNonNegative(slack)) return;
  Requirement requirement{slack, std::move(message), std::move(details)};
  if (sym::provesLess(slack, 0)) throw ModelError(describe(requirement));
  requirements.push_back(std::move(requirement));
}

void Call::requireEqual(const sym::Expr& a, const sym::Expr& b, const std::string& message) {
  requireNonNegative(a - b, message, {a, b});
  requireNonNegative(b - a, message, {a, b});
}

sym::Exprs makeAxes(const Shape& shape, std::string_view prefix) {
  sym::Exprs axes;
  for (const sym::Expr& size : shape)
    axes.push_back(sym::index(fmt::format("{}{}", prefix, axes.size()), size));
  return axes;
}

std::string describe(const Requirement& requirement) {
  // From the end, so that braces in a name at the start of the message stay text.
  std::string text = requirement.message;
  size_t position = text.size();
  for (size_t i = requirement.details.size(); i-- > 0;) {
    position = text.substr(0, position).rfind("{}");
    if (position == std::string::npos) break;
    text.replace(position, 2, sym::toString(requirement.details[i]));
  }
  return text;
}

}  // namespace kiln::ir
