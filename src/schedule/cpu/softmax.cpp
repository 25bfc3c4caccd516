#include "schedule/cpu/softmax.h"

#include <algorithm>

namespace kiln::schedule::cpu {
namespace {

using ir::Arithmetic;
using Kind = ir::ScalarNode::Kind;

bool isSameElement(const ir::Scalar& a, const ir::Scalar& b) {
  return a.get() == b.get() || (a->kind == Kind::Load && a->tensor == b->tensor && a->indices == b->indices);
}

}  // namespace

bool computes(const ir::Scalar& node, Kind kind, Arithmetic op) {
  return node->kind == kind && exactOf(node->op) == op;
}

std::optional<Softmax> matchSoftmax(const ir::Scalar& quotient) {
  if (!computes(quotient, Kind::Apply, Arithmetic::Div)) return std::nullopt;
  const ir::Scalar& power = quotient->operands[0];
  const ir::Scalar& sum = quotient->operands[1];
  if (!computes(power, Kind::Apply, Arithmetic::Exp) || !computes(sum, Kind::Reduce, Arithmetic::Add) ||
      sum->operands[0].get() != power.get() || !computes(power->operands[0], Kind::Apply, Arithmetic::Sub)) {
    return std::nullopt;
  }
  const ir::Scalar& score = power->operands[0]->operands[0];
  const ir::Scalar& largest = power->operands[0]->operands[1];
  if (!computes(largest, Kind::Reduce, Arithmetic::Max) || !isSameElement(largest->operands[0], score) ||
      !std::ranges::is_permutation(largest->indices, sum->indices)) {
    return std::nullopt;
  }
  return Softmax{score, largest, sum};
}

}  // namespace kiln::schedule::cpu
