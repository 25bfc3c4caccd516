#include "ir/declaration.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "ir/op.h"
#include "support/spelling.h"

namespace kiln::ir {
namespace {

template <typename Declared>
std::vector<std::string_view> namesIn(const std::vector<Declared>& list) {
  std::vector<std::string_view> names;
  for (const Declared& declared : list) names.push_back(declared.name);
  return names;
}

void restoreAbsent(const Op& op, Values& inputs, Attributes& attributes) {
  if (!attributes.contains(kAbsent)) return;
  int64_t previous = -1;
  for (const int64_t position : attributes.get<Integers>(kAbsent)) {
    if (position <= previous || position > std::ssize(inputs) || position >= std::ssize(op.operands)) {
      throw ModelError("cannot leave out an input {}", position);
    }
    inputs.insert(inputs.begin() + position, nullptr);
    previous = position;
  }
  attributes.erase(attributes.find(kAbsent));
}

void checkInputCount(const Op& op, size_t count) {
  const size_t most = op.operands.size();
  const bool isVariadic = most > 0 && op.operands.back().is(kVariadic);
  size_t least = most;
  while (least > 0 && op.operands[least - 1].is(kOptional)) --least;
  if (count >= least && (count <= most || isVariadic)) return;
  if (most == 0) throw ModelError("takes no inputs");
  const std::string range = isVariadic ? " or more" : least < most ? fmt::format(" to {}", most) : "";
  throw ModelError("needs {}{} input{}, not {}: {}", least, range, least == 1 && range.empty() ? "" : "s",
                   count, fmt::format("{}", fmt::join(namesIn(op.operands), ", ")));
}

void conformInputs(const Op& op, Values& inputs, Attributes& attributes) {
  restoreAbsent(op, inputs, attributes);
  checkInputCount(op, inputs.size());
  Values given;
  Integers absent;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Operand& operand = op.operands[std::min(i, op.operands.size() - 1)];
    if (inputs[i]) {
      if (inputs[i]->type.function) throw ModelError("needs a tensor as input {}, not a function", i);
      given.push_back(inputs[i]);
    } else if (!operand.is(kOptional)) {
      throw ModelError("lacks input {}: {}", i, operand.name);
    } else if (std::all_of(inputs.begin() + i, inputs.end(), std::logical_not())) {
      break;
    } else if (operand.neutral) {
      given.push_back(makeConstant(Tensor::fromFloats(given.at(0)->type.dtype, {}, {&*operand.neutral, 1})));
    } else {
      absent.push_back(static_cast<int64_t>(i));
    }
  }
  inputs = std::move(given);
  if (!absent.empty()) attributes.emplace(kAbsent, std::move(absent));
}

bool isOfKind(const Attribute& value, Takes kind) {
  const auto* sizes = std::get_if<sym::Exprs>(&value);
  switch (kind) {
    case Takes::Integer:
    case Takes::Flag:
    case Takes::Axis: return std::holds_alternative<int64_t>(value);
    case Takes::Real: return std::holds_alternative<double>(value);
    case Takes::Text: return std::holds_alternative<std::string>(value);
    case Takes::DType: return std::holds_alternative<DType>(value);
    case Takes::Integers:
    case Takes::Axes: return std::holds_alternative<Integers>(value);
    case Takes::Size: return sizes != nullptr && sizes->size() == 1;
    case Takes::Sizes: return sizes != nullptr;
  }
  return false;
}

std::string_view exampleOf(Takes kind) {
  static constexpr std::array kExamples{"an integer",
                                        "0 or 1",
                                        "an axis",
                                        "a real, as in 1.0",
                                        "a string",
                                        "a dtype",
                                        "integers, as in (1, 2)",
                                        "axes, as in (1, 2)",
                                        "one size, as in [n]",
                                        "sizes, as in [n, 2]"};
  return kExamples.at(static_cast<size_t>(kind));
}

void conformAttribute(const Parameter& parameter, const Values& inputs, Attributes& attributes) {
  const auto rank = [&] { return inputs.at(0)->type.rank(); };
  auto found = attributes.find(parameter.name);
  if (found == attributes.end()) {
    if (parameter.use == kOptional && parameter.kind != Takes::Axes) return;
    if (parameter.use != kOptional && !parameter.fallback) {
      throw ModelError("lacks the attribute {}, which is {}", quote(parameter.name),
                       exampleOf(parameter.kind));
    }
    found =
        attributes.emplace(parameter.name, parameter.fallback ? *parameter.fallback : axisRange(0, rank()))
            .first;
  }
  Attribute& value = found->second;
  if (!isOfKind(value, parameter.kind)) {
    throw ModelError("needs its attribute {} to be {}", quote(parameter.name), exampleOf(parameter.kind));
  }
  if (parameter.kind == Takes::Axis) value = normalizeAxis(std::get<int64_t>(value), rank());
  if (parameter.kind == Takes::Axes) {
    value = normalizeAxes(std::get<Integers>(value), rank());
    std::ranges::sort(std::get<Integers>(value));
  }
  if (!parameter.choices.empty() &&
      std::ranges::count(parameter.choices, std::get<std::string>(value)) == 0) {
    throw ModelError("has the unknown {} {}, which is none of {}", parameter.name,
                     quote(std::get<std::string>(value)),
                     fmt::format("{}", fmt::join(parameter.choices, ", ")));
  }
}

}  // namespace

Parameter Parameter::oneOf(std::string_view name, std::vector<std::string_view> choices) {
  Parameter parameter(name, Takes::Text, std::string(choices.at(0)));
  parameter.choices = std::move(choices);
  return parameter;
}

const Value& operandAt(std::span<const Value> inputs, const Attributes& attributes, size_t position) {
  static const Value kLeftOut;
  size_t input = position;
  if (attributes.contains(kAbsent)) {
    for (const int64_t absent : attributes.get<Integers>(kAbsent)) {
      if (std::cmp_equal(absent, position)) return kLeftOut;
      if (std::cmp_less(absent, position)) --input;
    }
  }
  return input < inputs.size() ? inputs[input] : kLeftOut;
}

void conform(const Op& op, Values& inputs, Attributes& attributes) {
  conformInputs(op, inputs, attributes);
  for (const auto& [name, value] : attributes) {
    if (!op.takes(name)) {
      throw ModelError("has no attribute {}{}", quote(name), suggestion(name, namesIn(op.attributes)));
    }
  }
  for (const Parameter& parameter : op.attributes) conformAttribute(parameter, inputs, attributes);
}

int64_t normalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) throw ModelError("has no axis {} in a tensor of rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Integers normalizeAxes(const Integers& axes, int64_t rank) {
  Integers normalized;
  for (const int64_t given : axes) {
    const int64_t axis = normalizeAxis(given, rank);
    if (std::ranges::count(normalized, axis) > 0) throw ModelError("names axis {} twice", axis);
    normalized.push_back(axis);
  }
  return normalized;
}

Integers axisRange(int64_t first, int64_t end) {
  Integers axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace kiln::ir
