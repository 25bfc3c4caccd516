#include "passes/arithmetic/shuffle.h"

#include <algorithm>

#include "ops/movement/movement.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// Joins a digit to the last if they are neighbours in the source too.
void append(Digits& digits, const Digit& digit) {
  if (!digits.empty() && digits.back().axis == digit.axis &&
      digits.back().stride == digit.size * digit.stride) {
    digits.back() = {digit.axis, digits.back().size * digit.size, digit.stride};
  } else {
    digits.push_back(digit);
  }
}

bool divides(const sym::Expr& part, const sym::Expr& whole) {
  return sym::floorDiv(whole, part) * part == whole;
}

std::optional<Shuffle> reshaped(const Shuffle& shuffle, const Shape& shape) {
  if (sym::product(shape) == 0) return std::nullopt;
  Digits rest;
  for (const Digits& digits : shuffle) {
    for (const Digit& digit : digits) append(rest, digit);
  }
  Shuffle result(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    for (sym::Expr needed = shape[axis]; needed != 1;) {
      if (rest.empty()) return std::nullopt;
      Digit& last = rest.back();
      const sym::Expr taken = divides(last.size, needed) ? last.size : needed;
      if (!divides(taken, last.size)) return std::nullopt;
      result[axis].insert(result[axis].begin(), {last.axis, taken, last.stride});
      needed = sym::floorDiv(needed, taken);
      last = {last.axis, sym::floorDiv(last.size, taken), last.stride * taken};
      if (last.size == 1) rest.pop_back();
    }
  }
  return rest.empty() ? std::optional(result) : std::nullopt;
}

}  // namespace

Shuffle wholeAxes(const Shape& shape) {
  Shuffle shuffle(shape.size());
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1) shuffle[axis] = {{axis, shape[axis], 1}};
  }
  return shuffle;
}

bool isShuffle(const Node& node) { return node.is(ops::kReshape) || node.is(ops::kTranspose); }

std::optional<Shuffle> follow(const Shuffle& shuffle, const Node& node, bool backwards) {
  if (node.is(ops::kReshape))
    return reshaped(shuffle, (backwards ? node.inputs : node.outputs)[0]->type.shape);
  const Integers permutation =
      normalizeAxes(node.attributes.get<Integers>("permutation"), std::ssize(shuffle));
  Shuffle result(shuffle.size());
  for (size_t axis = 0; axis < shuffle.size(); ++axis) {
    if (backwards) {
      result[permutation[axis]] = shuffle[axis];
    } else {
      result[axis] = shuffle[permutation[axis]];
    }
  }
  return result;
}

std::optional<Integers> permutationOf(const Digits& digits, const Shape& source) {
  Digits joined;
  for (const Digit& digit : digits) append(joined, digit);
  Integers permutation;
  for (const Digit& digit : joined) {
    if (digit.size != source[digit.axis]) return std::nullopt;
    permutation.push_back(digit.axis);
  }
  for (int64_t axis = 0; axis < std::ssize(source); ++axis) {
    if (source[axis] == 1)
      permutation.insert(permutation.begin() + std::min(axis, std::ssize(permutation)), axis);
  }
  return permutation;
}

}  // namespace kiln::passes
