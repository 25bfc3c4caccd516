#include "schedule/cpu/cut.h"

#include <algorithm>

#include "schedule/cpu/schedules.h"
#include "sym/bounds.h"

namespace kiln::schedule::cpu {
namespace {

using Kind = ir::ScalarNode::Kind;

constexpr int64_t kMaxWindowRows = 64;

std::optional<sym::Expr> vectorAxisOf(const Group& group) {
  const auto position = group.anchorOrder ? anchorVectorAxis({group.axes, group.body}) : std::nullopt;
  return position ? std::optional(group.axes[*position]) : std::nullopt;
}

/// An axis that a row statistic runs over, or that an anchor vectorises, has to stay whole.
bool canCut(const Group& group, const sym::Expr& axis) {
  bool reduced = false;
  visit(group.body, [&](const ir::Scalar& node) {
    reduced = reduced || (node->kind == Kind::Reduce && std::ranges::count(node->indices, axis) > 0);
  });
  return !reduced && vectorAxisOf(group) != axis;
}

/// The one dimension that the axis indexes in every load.
std::optional<size_t> dimensionOf(const std::vector<ir::Scalar>& loads, const sym::Expr& axis) {
  const auto usesIt = [&](const sym::Expr& index) { return dependsOn(index, axis); };
  const sym::Exprs& first = loads.front()->indices;
  const size_t dimension = std::ranges::find_if(first, usesIt) - first.begin();
  const bool agree = std::ranges::all_of(loads, [&](const ir::Scalar& load) {
    return std::ranges::count_if(load->indices, usesIt) == 1 && dimension < first.size() &&
           usesIt(load->indices[dimension]);
  });
  return agree ? std::optional(dimension) : std::nullopt;
}

/// The producer's axis that is the dimension of its result and has no part in any other.
std::optional<sym::Expr> axisOf(const Group& producer, size_t dimension) {
  const sym::Expr& axis = producer.position[dimension];
  const auto usesIt = [&](const sym::Expr& index) { return dependsOn(index, axis); };
  const bool bare =
      std::ranges::count(producer.axes, axis) == 1 && std::ranges::count_if(producer.position, usesIt) == 1;
  return bare && canCut(producer, axis) ? std::optional(axis) : std::nullopt;
}

bool measureBand(Handover& handover, const std::vector<ir::Scalar>& loads, const sym::Expr& band) {
  const size_t dimension = *handover.bandDimension;
  handover.step = sym::strideOf(loads.front()->indices[dimension], band).value_or(0).constant().value_or(0);
  handover.first = INT64_MAX;
  handover.last = INT64_MIN;
  for (const ir::Scalar& load : loads) {
    const sym::Expr rest = load->indices[dimension] - band * handover.step;
    const sym::Range range = sym::rangeOf(rest);
    if (dependsOn(rest, band) || range.lowest < -kMaxWindowRows || range.highest > kMaxWindowRows)
      return false;
    handover.first = std::min(handover.first, range.lowest);
    handover.last = std::max(handover.last, range.highest);
  }
  return handover.step > 0 && handover.step <= kMaxWindowRows;
}

}  // namespace

std::optional<Stage> cutLast(const Plan& plan, const Group& group) {
  const Scheme scheme = schemeOf(group, plan.machine);
  if (!scheme.contraction && !scheme.window) return std::nullopt;
  const std::optional<sym::Expr> vectorAxis = vectorAxisOf(group);
  Stage stage{group};
  for (const sym::Expr& axis : group.axes) {
    if (axis == vectorAxis || sym::extentOf(axis) == 1) continue;
    const bool isImage = axis == group.axes.front() && group.axes.size() > 2;
    if (!isImage && !(scheme.contraction && std::ranges::count(scheme.contraction->batch, axis) > 0)) {
      stage.cut.band = axis;
      break;
    }
    stage.cut.fixed.push_back(axis);
  }
  return stage;
}

std::optional<Stage> cutBefore(const Plan& plan, const Group& producer, const Stage& next) {
  const std::vector<ir::Scalar> loads = loadsOf(next.group.body, producer.result);
  const AxisOrder order = plan.layouts.orderOf(producer.result);
  if (loads.empty() || order.empty()) return std::nullopt;
  Stage stage{producer};
  const auto follow = [&](const sym::Expr& axis) -> std::optional<std::pair<size_t, sym::Expr>> {
    const auto dimension = dimensionOf(loads, axis);
    const auto own = dimension && *dimension != order.back() ? axisOf(producer, *dimension) : std::nullopt;
    return own ? std::optional(std::pair(*dimension, *own)) : std::nullopt;
  };
  for (const sym::Expr& axis : next.cut.fixed) {
    const auto found = follow(axis);
    const auto isBare = [&](const ir::Scalar& load) { return load->indices[found->first] == axis; };
    if (!found || !std::ranges::all_of(loads, isBare) ||
        sym::extentOf(found->second) != sym::extentOf(axis)) {
      return std::nullopt;
    }
    stage.handover.fixedDimensions.push_back(found->first);
    stage.cut.fixed.push_back(found->second);
  }
  if (!next.cut.band) return stage;
  const auto found = follow(*next.cut.band);
  if (!found) return std::nullopt;
  stage.handover.bandDimension = found->first;
  stage.cut.band = found->second;
  return measureBand(stage.handover, loads, *next.cut.band) ? std::optional(stage) : std::nullopt;
}

}  // namespace kiln::schedule::cpu
