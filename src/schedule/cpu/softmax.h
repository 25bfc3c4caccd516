#pragma once

#include <optional>

#include "ir/scalar.h"

namespace kiln::schedule::cpu {

/// The parts of exp(score - largest) / sum, where both reductions run over the same axes.
struct Softmax {
  ir::Scalar score;
  ir::Scalar largest;
  /// It lies between 1 and the number of its terms, or is NaN.
  ir::Scalar sum;
};

std::optional<Softmax> matchSoftmax(const ir::Scalar& quotient);

/// Whether the node is of that kind and computes `op`, exactly or in its fast form.
bool computes(const ir::Scalar& node, ir::ScalarNode::Kind kind, ir::Arithmetic op);

}  // namespace kiln::schedule::cpu
