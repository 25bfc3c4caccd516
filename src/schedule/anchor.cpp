#include "schedule/anchor.h"

#include <algorithm>

#include "schedule/estimate.h"

namespace kiln::schedule {
namespace {

using ir::Arithmetic;
using Kind = ir::ScalarNode::Kind;

/// Narrower outputs would leave most lanes idle, and do better with vectors along the reduction.
constexpr int64_t kMinVectorExtent = 4;

bool isZero(const ir::Scalar& value) { return value->real == 0 && value->integer == 0; }
bool isProduct(const ir::Scalar& term) { return term->kind == Kind::Apply && term->op == Arithmetic::Mul; }
bool isWideEnough(const sym::Expr& axis) { return typical(sym::extentOf(axis)) >= kMinVectorExtent; }

bool uses(const Factor& factor, const sym::Expr& axis) {
  return usesAxis(factor.load->indices, axis) || usesAxis(factor.guards, axis);
}

/// Finds `axis / n` among the indices of `left`, for an axis that `right` uses too.
sym::Substitution splitGroups(sym::Exprs& axes, const Factor& left, const Factor& right) {
  for (const sym::Expr& index : left.load->indices) {
    for (const sym::Term& term : index.terms()) {
      const sym::Atom& atom = *term.factors.front();
      const auto axis = std::ranges::find(axes, atom.left);
      if (atom.kind != sym::Atom::Kind::FloorDiv || axis == axes.end() || !uses(right, *axis) ||
          !atom.right.isConstant() || sym::mod(sym::extentOf(*axis), atom.right) != 0) {
        continue;
      }
      const sym::Expr group = sym::index("group", sym::floorDiv(sym::extentOf(*axis), atom.right));
      *axis = sym::index("member", atom.right);
      sym::Substitution split{{atom.left, group * atom.right + *axis}};
      axes.insert(axis, group);
      return split;
    }
  }
  return {};
}

}  // namespace

std::optional<Factor> matchFactor(const ir::Scalar& whole) {
  Factor factor{.whole = whole, .load = whole};
  bool widened = false;
  while (factor.load->kind != Kind::Load) {
    const ir::Scalar node = factor.load;
    if (node->kind == Kind::When && !factor.fill && node->operands[1]->kind == Kind::Constant) {
      factor.guards = node->indices;
      factor.fill = node->operands[1];
    } else if (node->kind != Kind::Cast || std::exchange(widened, true)) {
      return std::nullopt;
    }
    factor.load = node->operands[0];
  }
  return factor;
}

bool guardsAreBounds(const Factor& factor) {
  sym::Exprs bounds;
  for (size_t i = 0; i < factor.load->indices.size(); ++i) {
    const sym::Expr& size = factor.load->tensor->type.shape[i];
    bounds.insert(bounds.end(), {factor.load->indices[i], size - 1 - factor.load->indices[i]});
  }
  return std::ranges::all_of(factor.guards,
                             [&](const sym::Expr& guard) { return std::ranges::count(bounds, guard) > 0; });
}

bool usesAxis(std::span<const sym::Expr> indices, const sym::Expr& axis) {
  return std::ranges::any_of(indices, [&](const sym::Expr& index) { return sym::dependsOn(index, axis); });
}

std::optional<Contraction> matchContraction(const sym::Exprs& axes, const ir::Scalar& reduction) {
  const ir::Scalar& term = reduction->operands[0];
  const DType dtype = term.dtype();
  const bool fitsRegisters = dtype == DType::F32 || dtype == DType::F64 || dtype == DType::I32;
  if (reduction->op != Arithmetic::Add || !isProduct(term) || !fitsRegisters) return std::nullopt;
  const auto left = matchFactor(term->operands[0]);
  const auto right = matchFactor(term->operands[1]);
  if (!left || !right || right->fill || (left->fill && !isZero(left->fill))) return std::nullopt;

  sym::Exprs outer = axes;
  Contraction contraction{.depth = reduction->indices, .split = splitGroups(outer, *left, *right)};
  contraction.left = *matchFactor(substitute(left->whole, contraction.split));
  contraction.right = *matchFactor(substitute(right->whole, contraction.split));
  for (const sym::Expr& axis : outer) {
    (uses(contraction.right, axis) ? contraction.batch : contraction.rows).push_back(axis);
  }
  const auto column = std::find_if(contraction.batch.rbegin(), contraction.batch.rend(),
                                   [&](const sym::Expr& axis) { return !uses(contraction.left, axis); });
  if (column == contraction.batch.rend() || !isWideEnough(*column)) return std::nullopt;
  contraction.column = *column;
  std::erase(contraction.batch, contraction.column);
  return contraction;
}

std::optional<Window> matchWindow(const sym::Exprs& axes, const ir::Scalar& reduction) {
  const ir::Scalar& term = reduction->operands[0];
  const auto data = matchFactor(isProduct(term) ? term->operands[0] : term);
  if (!data || axes.size() < 3 || (isProduct(term) && !matchFactor(term->operands[1]))) return std::nullopt;
  const sym::Exprs& indices = data->load->indices;
  const sym::Expr& channel = axes[1];
  if (indices.size() < 3 || !dependsOn(indices[1], channel) ||
      usesAxis(std::span(indices).subspan(2), channel) || !isWideEnough(channel) ||
      usesAxis(data->guards, channel)) {
    return std::nullopt;
  }
  // Where each tap of a plain sum has channels of its own, as in folded patches, they do not lie side by
  // side.
  if (!isProduct(term) && std::ranges::any_of(reduction->indices, [&](const sym::Expr& tap) {
        return dependsOn(indices[1], tap);
      }))
    return std::nullopt;
  // Its schedule skips the taps outside the input, so they must count for nothing.
  if (data->fill) {
    const ir::Scalar identity = identityOf(reduction->op, data->fill.dtype());
    if (identity->real != data->fill->real || identity->integer != data->fill->integer) return std::nullopt;
  }
  const bool slides = std::ranges::any_of(indices, [&](const sym::Expr& index) {
    const auto inIndex = [&](const sym::Expr& axis) { return sym::dependsOn(index, axis); };
    return std::ranges::any_of(axes, inIndex) && std::ranges::any_of(reduction->indices, inIndex);
  });
  return slides ? std::optional(Window{*data, channel}) : std::nullopt;
}

ir::Scalar soleReduction(const ir::Scalar& body) {
  std::vector<ir::Scalar> reductions;
  bool conditional = false;
  visit(body, [&](const ir::Scalar& node) {
    if (node->kind == Kind::Reduce) reductions.push_back(node);
    if (node->kind != Kind::When && node->kind != Kind::Bind) return;
    visit(node, [&](const ir::Scalar& inner) { conditional = conditional || inner->kind == Kind::Reduce; });
  });
  return reductions.size() == 1 && !conditional ? reductions.front() : ir::Scalar();
}

std::vector<ir::Scalar> loadsOf(const ir::Scalar& body, const ir::Value& tensor) {
  std::vector<ir::Scalar> loads;
  visit(body, [&](const ir::Scalar& node) {
    if (node->tensor == tensor) loads.push_back(node);
  });
  return loads;
}

std::optional<size_t> anchorVectorAxis(const ir::Compute& compute) {
  const ir::Scalar reduction = soleReduction(compute.body);
  if (!reduction) return std::nullopt;
  sym::Expr axis;
  if (const auto contraction = matchContraction(compute.axes, reduction)) {
    axis = contraction->column;
    for (const auto& [whole, parts] : contraction->split) {
      if (sym::dependsOn(parts, axis)) axis = whole;
    }
  } else if (const auto window = matchWindow(compute.axes, reduction)) {
    axis = window->channel;
  } else {
    return std::nullopt;
  }
  return std::ranges::find(compute.axes, axis) - compute.axes.begin();
}

}  // namespace kiln::schedule
