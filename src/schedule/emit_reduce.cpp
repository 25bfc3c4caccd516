#include <algorithm>
#include <unordered_set>

#include "schedule/accumulator.h"
#include "schedule/emitter.h"
#include "schedule/estimate.h"

namespace kiln::schedule {
namespace {

using loop::Value;
using Kind = ir::ScalarNode::Kind;

/// Independent accumulators, to hide the latency of adding.
constexpr int kStrands = 4;

}  // namespace

void Emitter::hoist(const ir::Scalar& root, const sym::Exprs& innerAxes) {
  std::unordered_set<const ir::ScalarNode*> reduces;
  visit(root, [&](const ir::Scalar& node) {
    const auto containsReduction = [&](const ir::Scalar& operand) { return reduces.contains(operand.get()); };
    if (node->kind == Kind::Reduce || std::ranges::any_of(node->operands, containsReduction))
      reduces.insert(node.get());
  });
  const std::function<void(const ir::Scalar&)> walk = [&](const ir::Scalar& node) {
    if (reduces.erase(node.get()) == 0 || known_.contains(node.get())) return;
    const std::set<sym::Expr> symbols = freeSymbols(node);
    if (std::ranges::none_of(innerAxes, [&](const sym::Expr& axis) { return symbols.contains(axis); })) {
      emit(node);
    } else if (node->kind != Kind::When && node->kind != Kind::Bind && node->kind != Kind::Reduce) {
      for (const ir::Scalar& operand : node->operands) walk(operand);
    }
  };
  walk(root);
}

Value Emitter::emitReduce(const ir::Scalar& node) {
  const ir::Scalar& term = node->operands[0];
  hoist(term, node->indices);
  Probes probes = probe(term, writer_->layouts());
  std::erase_if(probes, [](const Probe& probe) { return !probe.reduced.empty() && probe.outer.empty(); });
  // An axis whose extent depends on another has to stay inside it.
  const bool nested = std::ranges::any_of(node->indices, [&](const sym::Expr& axis) {
    return std::ranges::any_of(node->indices,
                               [&](const sym::Expr& other) { return dependsOn(sym::extentOf(axis), other); });
  });
  std::vector<MergedAxis> loops;
  if (nested) {
    for (const sym::Expr& axis : node->indices) loops.push_back({{axis}, sym::extentOf(axis)});
  } else {
    loops = mergeAxes(sortByStride(node->indices, probes), probes);
  }
  if (varies(node)) return reduceLoops(node, loops, 1, lanes_);

  const int lanes = fitLanes(lanesFor(term, node.dtype(), writer_->machine()), loops.back().extent);
  double cost = 0;
  for (const Probe& probe : probes) cost += vectorCost(probe, loops.back(), lanes) - 1;
  const int innerLanes = cost < 0 ? lanes : 1;
  const Emitter scalar = along({}, 0, 1, {});
  return writer_->reduceLanes(node->op, scalar.reduceLoops(node, loops, innerLanes, innerLanes));
}

Value Emitter::reduceLoops(const ir::Scalar& node, std::span<const MergedAxis> loops, int innerLanes,
                           int lanes) const {
  if (loops.empty()) return Emitter(*this).emit(node->operands[0]);
  if (loops.size() == 1 && innerLanes > 1) return reduceVectors(node, loops.front(), innerLanes);
  const sym::Expr extent = resolve(loops.front().extent);
  ensure(!varies(extent), "the length of a reduction differs between lanes");
  Accumulator sum(*writer_, node, lanes);
  sum.addEach(extent, [&](const sym::Expr& i) {
    return atMerged(loops.front(), i).reduceLoops(node, loops.subspan(1), innerLanes, lanes);
  });
  return sum.total();
}

Value Emitter::reduceVectors(const ir::Scalar& node, const MergedAxis& axis, int lanes) const {
  const sym::Expr extent = resolve(axis.extent);
  const auto termAt = [&](const sym::Expr& start, Value mask) {
    return alongMerged(axis, start, lanes, mask).emit(node->operands[0]);
  };
  Accumulator sum(*writer_, node, lanes);
  const sym::Expr rounds = sym::floorDiv(extent, int64_t{kStrands} * lanes);
  sum.addEach(rounds, [&](const sym::Expr& round) {
    std::vector<Value> terms;
    for (int strand = 0; strand < kStrands; ++strand)
      terms.push_back(termAt((round * kStrands + strand) * lanes, {}));
    for (size_t i = 0; i + 1 < terms.size(); i += 2)
      terms.push_back(writer_->apply(node->op, {terms[i], terms[i + 1]}));
    return terms.back();
  });
  forEachVector(*writer_, {extent, lanes, rounds * kStrands}, 1,
                [&](const sym::Expr& start, Value mask) { sum.add(termAt(start, mask), mask); });
  return sum.total();
}

}  // namespace kiln::schedule
