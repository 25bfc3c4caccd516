#include "schedule/cpu/loop_plan.h"

#include <algorithm>

#include "schedule/cpu/packing.h"
#include "schedule/estimate.h"

namespace kiln::schedule::cpu {
namespace {

using Kind = ir::ScalarNode::Kind;

/// In accesses of one vector.
constexpr double kLongFormulaCost = 16;

/// Makes constants contiguous along each reduction whose other loads already are.
ir::Scalar alignWithReductions(const ir::Scalar& body, const Layouts& layouts, int lanes) {
  sym::Exprs axes;
  visit(body, [&](const ir::Scalar& reduction) {
    if (reduction->kind != Kind::Reduce) return;
    visit(reduction, [&](const ir::Scalar& node) {
      if (node->kind != Kind::Load || node->tensor->constant) return;
      const sym::Expr offset = layouts[node->tensor].offsetOf(node->indices);
      std::ranges::copy_if(reduction->indices, std::back_inserter(axes), [&](const sym::Expr& axis) {
        return sym::strideOf(offset, axis) == sym::Expr(1) && 2 * typical(sym::extentOf(axis)) >= lanes;
      });
    });
  });
  return axes.empty() ? body : alignConstants(body, axes.back());
}

/// The inner loops are those that no reduction depends on.
void divideAxes(LoopPlan& nest, const sym::Exprs& axes) {
  sym::Exprs varying;
  visit(nest.group.body, [&](const ir::Scalar& node) {
    if (node->kind == Kind::Bind || node->kind == Kind::Reduce)
      varying.insert(varying.end(), node->indices.begin(), node->indices.end());
  });
  std::set<sym::Expr> needed;
  visit(nest.group.body, [&](const ir::Scalar& node) {
    if (node->kind != Kind::Reduce) return;
    nest.reduces = true;
    nest.reductionWork += typical(sym::product(sym::extentsOf(node->indices)));
    needed.merge(freeSymbols(node));
    // All lanes must take the same number of steps.
    const sym::Exprs extents = sym::extentsOf(node->indices);
    if (std::ranges::any_of(varying, [&](const sym::Expr& index) { return usesAxis(extents, index); }))
      nest.lanes = 1;
    nest.lengths.insert(nest.lengths.end(), extents.begin(), extents.end());
  });
  sym::Exprs outerAxes;
  for (const sym::Expr& axis : axes) {
    const bool isInner = nest.reduces && !needed.contains(axis) && sym::extentOf(axis) != 1;
    (isInner ? nest.innerAxes : outerAxes).push_back(axis);
  }
  Probes direct = nest.probes;
  std::erase_if(direct, [](const Probe& probe) { return !probe.reduced.empty(); });
  nest.outer = mergeAxes(outerAxes, nest.probes);
  nest.inner = mergeAxes(nest.innerAxes, direct);
}

/// The cost per output element with vectors along `loop`, or with none.
double costAlong(const MergedAxis* loop, const LoopPlan& nest, const Machine& machine) {
  double total = 0;
  for (const Probe& probe : nest.probes) {
    const auto isOuter = [&](const sym::Expr& axis) { return probe.outer.contains(axis); };
    const bool followsLoop =
        loop != nullptr && (probe.reduced.empty() || std::ranges::any_of(loop->axes, isOuter));
    double cost = followsLoop ? vectorCost(probe, *loop, nest.lanes, machine) : 1;
    if (!probe.reduced.empty()) {
      for (const MergedAxis& own :
           followsLoop ? std::vector<MergedAxis>() : mergeAxes(probe.reduced, {probe})) {
        cost = std::min(cost, vectorCost(probe, own, nest.lanes, machine));
      }
      cost *= static_cast<double>(typical(sym::product(sym::extentsOf(probe.reduced)))) /
              static_cast<double>(std::max<int64_t>(typical(extentOf(nest.inner)), 1));
    }
    total += cost;
  }
  if (!hasLongFormula(nest.group.body)) return total;
  const double vectorsPerElement = loop != nullptr ? vectorCost({}, *loop, nest.lanes, machine)
                                   : nest.reduces  ? 1.0 / nest.lanes
                                                   : 1;
  return total + kLongFormulaCost * vectorsPerElement;
}

}  // namespace

LoopPlan planLoops(KernelWriter& writer, const Group& group) {
  LoopPlan nest{group, lanesFor(group.body, group.result->type.dtype, writer.machine())};
  const sym::Expr stored = writer.layouts()[group.result].offsetOf(group.position);
  sym::Exprs axes = group.axes;
  std::ranges::stable_sort(axes, std::greater(), [&](const sym::Expr& axis) {
    return sym::extentOf(axis) == 1 ? INT64_MAX : typical(sym::strideOf(stored, axis).value_or(1));
  });
  ir::Scalar& body = nest.group.body;
  body = readFromPanels(writer.plan(), body);
  if (!axes.empty()) body = alignConstants(body, axes.back());
  body = alignWithReductions(body, writer.layouts(), nest.lanes);
  nest.probes = probe(body, writer.layouts());
  nest.probes.push_back({stored});
  divideAxes(nest, axes);
  return nest;
}

std::optional<VectorLoop> takeVectorLoop(LoopPlan& nest, const Machine& machine) {
  const auto setsLength = [&](const sym::Expr& axis) { return usesAxis(nest.lengths, axis); };
  std::vector<MergedAxis>* among = nullptr;
  size_t position = 0;
  double lowest = costAlong(nullptr, nest, machine);
  for (std::vector<MergedAxis>* loops : {&nest.inner, &nest.outer}) {
    for (size_t i = loops->size(); i-- > 0;) {
      const MergedAxis& loop = (*loops)[i];
      const double cost = costAlong(&loop, nest, machine);
      if (cost >= lowest || fitLanes(nest.lanes, loop.extent) == 1 ||
          std::ranges::any_of(loop.axes, setsLength))
        continue;
      lowest = cost;
      among = loops;
      position = i;
    }
  }
  if (among == nullptr) return std::nullopt;
  VectorLoop taken{(*among)[position], among == &nest.inner};
  among->erase(among->begin() + position);
  nest.lanes = fitLanes(nest.lanes, taken.loop.extent);
  return taken;
}

}  // namespace kiln::schedule::cpu
