#pragma once

#include <optional>
#include <vector>

#include "ir/module.h"

namespace kiln::passes {

/// A part of an index of some source tensor: index / stride % size.
struct Digit {
  int64_t axis = 0;
  sym::Expr size;
  sym::Expr stride;
};
/// An index, from its most significant digit to its least. No digit has size 1.
using Digits = std::vector<Digit>;

/// What reshapes and transposes make of a source tensor: the digits of each axis of their result.
using Shuffle = std::vector<Digits>;

/// The shuffle that changes nothing.
Shuffle wholeAxes(const ir::Shape& shape);

bool isShuffle(const ir::Node& node);
/// Follows a shuffle by a node that isShuffle, or with `backwards` by its inverse. Nothing if a reshape's
/// sizes do not evidently fall between digits or divide them.
std::optional<Shuffle> follow(const Shuffle& shuffle, const ir::Node& node, bool backwards);

/// The transpose of the source that gives its elements in this order, if there is one.
std::optional<ir::Integers> permutationOf(const Digits& digits, const ir::Shape& source);

}  // namespace kiln::passes
