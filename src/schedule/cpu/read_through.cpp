#include "schedule/cpu/read_through.h"

#include <algorithm>

#include "schedule/cpu/cut.h"
#include "schedule/cpu/schedules.h"

namespace kiln::schedule::cpu {
namespace {

using Kind = ir::ScalarNode::Kind;

/// Shorter contiguous runs would spend their time finding the next one.
constexpr int64_t kMinRun = 16;

/// Splits one of the axes that the offset divides into quotient and remainder. Empty if there is none.
sym::Substitution splitDivided(const sym::Expr& offset, sym::Exprs& axes) {
  for (const sym::Term& term : offset.terms()) {
    const sym::Atom& atom = *term.factors.front();
    const auto axis = std::ranges::find(axes, atom.left);
    const bool divides = atom.kind == sym::Atom::Kind::FloorDiv || atom.kind == sym::Atom::Kind::Mod;
    if (!divides || axis == axes.end() || !atom.right.isConstant() ||
        sym::mod(sym::extentOf(*axis), atom.right) != 0)
      continue;
    const sym::Expr high = sym::index("high", sym::floorDiv(sym::extentOf(*axis), atom.right));
    const sym::Expr low = sym::index("low", atom.right);
    *axis = high;
    axes.push_back(low);
    return {{atom.left, high * atom.right + low}};
  }
  return {};
}

}  // namespace

std::optional<Group> readThrough(const Plan& plan, const Group& group, const Group& copy) {
  const auto contraction = schemeOf(group, plan.machine).contraction;
  if (!contraction || copy.body->kind != Kind::Load || !contraction->split.empty() ||
      !contraction->left.guards.empty() || contraction->left.whole->tensor != copy.result ||
      !contraction->right.load->tensor->constant || loadsOf(group.body, copy.result).size() != 1) {
    return std::nullopt;
  }
  sym::Substitution indices;
  for (size_t i = 0; i < copy.axes.size(); ++i) indices[copy.axes[i]] = contraction->left.load->indices[i];
  ir::Scalar term = substitute(copy.body, indices) * contraction->right.whole;
  sym::Exprs depth = contraction->depth;
  const auto offset = [&] { return plan.layouts[copy.body->tensor].offsetOf(term->operands[0]->indices); };
  for (auto split = splitDivided(offset(), depth); !split.empty(); split = splitDivided(offset(), depth)) {
    term = substitute(term, split);
  }
  const auto isRun = [&](const sym::Expr& axis) {
    return sym::strideOf(offset(), axis) == sym::Expr(1) &&
           sym::extentOf(axis).constant().value_or(0) >= kMinRun;
  };
  if (std::ranges::none_of(depth, isRun)) return std::nullopt;

  Group reader = group;
  reader.body = transform(group.body, [&](const ir::Scalar& node) {
    return node->kind == Kind::Reduce ? reduce(node->op, depth, term) : node;
  });
  reader.origins.insert(reader.origins.begin(), copy.origins.begin(), copy.origins.end());
  return schemeOf(reader, plan.machine).contraction ? std::optional(reader) : std::nullopt;
}

}  // namespace kiln::schedule::cpu
