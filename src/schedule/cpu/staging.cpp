#include "schedule/cpu/staging.h"

#include <algorithm>

#include "schedule/cpu/schedules.h"
#include "schedule/cpu/units/bytes.h"
#include "schedule/cpu/units/unit.h"
#include "schedule/estimate.h"
#include "sym/bounds.h"

namespace kiln::schedule::cpu {
namespace {

constexpr int64_t kFewChannels = 8;
/// With fewer columns, a copy costs more than the strided reads that it saves.
constexpr int64_t kColumnsWorthCopying = 32;

/// The position of the tensor's axis along which the sum runs longest without meeting a border, if it
/// runs for at least `fewest` terms.
std::optional<size_t> channelAxis(const Contraction& contraction, int64_t fewest) {
  const sym::Exprs& indices = contraction.left.load->indices;
  std::optional<size_t> best;
  int64_t longest = 0;
  for (const sym::Expr& axis : contraction.depth) {
    const auto index = std::ranges::find_if(indices, [&](const sym::Expr& i) { return dependsOn(i, axis); });
    const int64_t extent = typical(sym::extentOf(axis));
    if (index == indices.end() || usesAxis(contraction.left.guards, axis) || extent <= longest) continue;
    best = index - indices.begin();
    longest = extent;
  }
  return longest >= fewest ? best : std::nullopt;
}

/// The lowest and highest values of an index, if it rises steadily with each axis.
std::optional<std::pair<sym::Expr, sym::Expr>> endsOf(const sym::Expr& index) {
  std::set<sym::Expr> symbols;
  sym::collectSymbols(index, symbols);
  sym::Substitution lowest;
  sym::Substitution highest;
  for (const sym::Expr& symbol : symbols) {
    if (!symbol.asAtom()->involvesIndex) continue;
    const auto stride = sym::strideOf(index, symbol);
    if (!stride || !sym::provesNonNegative(*stride)) return std::nullopt;
    lowest[symbol] = 0;
    highest[symbol] = sym::extentOf(symbol) - 1;
  }
  return std::pair(sym::substitute(index, lowest), sym::substitute(index, highest));
}

/// A copy of a factor, and the expression that then takes the factor's place.
struct Staged {
  Group copy;
  ir::Scalar factor;
};

Staged stage(Plan& plan, const ir::Compute& copy, const AxisOrder& order, sym::Exprs indices) {
  const ir::Value staged = plan.layouts.temporary(copy.type(), order);
  return {groupOf(staged, copy, ""), load(staged, std::move(indices))};
}

/// A copy with zeros around it, so that the guards can go.
std::optional<Staged> stagePadded(Plan& plan, const Factor& factor, DType dtype) {
  if (factor.guards.empty() || !guardsAreBounds(factor)) return std::nullopt;
  const ir::Value source = factor.load->tensor;
  sym::Exprs axes;
  sym::Exprs from;
  sym::Exprs inside;
  sym::Exprs indices = factor.load->indices;
  for (size_t i = 0; i < indices.size(); ++i) {
    const auto ends = endsOf(indices[i]);
    if (!ends) return std::nullopt;
    axes.push_back(sym::index("i", sym::max(ends->second - ends->first + 1, 0)));
    from.push_back(axes[i] + ends->first);
    inside.insert(inside.end(), {from[i], source->type.shape[i] - 1 - from[i]});
    indices[i] = indices[i] - ends->first;
  }
  const ir::Scalar body = when(inside, cast(dtype, load(source, from)), ir::constant(dtype, 0));
  Staged staged = stage(plan, {axes, body}, plan.layouts.orderOf(source), std::move(indices));
  staged.factor = cast(factor.whole.dtype(), staged.factor);
  return staged;
}

Staged stageReordered(Plan& plan, const Factor& factor, DType dtype, const AxisOrder& order) {
  const sym::Exprs axes = ir::makeAxes(factor.load->tensor->type.shape);
  Staged staged =
      stage(plan, {axes, cast(dtype, load(factor.load->tensor, axes))}, order, factor.load->indices);
  if (factor.fill) staged.factor = when(factor.guards, staged.factor, cast(dtype, factor.fill));
  staged.factor = cast(factor.whole.dtype(), staged.factor);
  return staged;
}

std::optional<Staged> stageLeft(Plan& plan, const Contraction& contraction, const Factor& left) {
  const bool bytes = multipliesBytes(contraction);
  const DType dtype = bytes ? DType::U8 : left.whole.dtype();
  if (auto padded = channelAxis(contraction, kFewChannels) ? std::nullopt : stagePadded(plan, left, dtype))
    return padded;
  // Past a border the sum runs over zeros with the same stride, and they are stored among the weights.
  const bool guarded = !left.guards.empty();
  const auto channel = channelAxis(contraction, guarded ? 1 : kFewChannels);
  const ir::Value& source = left.load->tensor;
  const bool strided =
      channel && plan.layouts[source].strides[*channel] != 1 &&
      (guarded || bytes || typical(sym::extentOf(contraction.column)) >= kColumnsWorthCopying);
  const bool isRead = source->type.dtype == dtype || chooseUnit(plan, contraction).encoding;
  if (!strided && isRead && (!bytes || canReadWords(plan, contraction))) return std::nullopt;
  return stageReordered(
      plan, left, dtype,
      channel ? orderEndingIn(source->type.shape.size(), *channel) : plan.layouts.orderOf(source));
}

std::optional<Staged> stageData(Plan& plan, const Factor& data) {
  const ir::Value& source = data.load->tensor;
  if (plan.layouts[source].strides[1] == 1) return std::nullopt;
  return stageReordered(plan, data, source->type.dtype, orderEndingIn(source->type.shape.size(), 1));
}

}  // namespace

std::vector<Group> stageOperands(Plan& plan, const Group& group) {
  if (group.result->type.elementCount() == 0) return {};
  const Scheme scheme = schemeOf(group, plan.machine);
  if (!scheme.contraction && !scheme.window) return {group};
  const Factor data =
      scheme.window ? scheme.window->data : *matchFactor(soleReduction(group.body)->operands[0]->operands[0]);
  auto staged = scheme.window ? stageData(plan, data) : stageLeft(plan, *scheme.contraction, data);
  if (!staged) return {group};

  Group reader = group;
  reader.body = transform(group.body, [&](const ir::Scalar& node) {
    if (node->kind != ir::ScalarNode::Kind::Reduce) return node;
    const ir::Scalar& term = node->operands[0];
    const bool isAlone = term.get() == data.whole.get();
    return reduce(node->op, node->indices, isAlone ? staged->factor : staged->factor * term->operands[1]);
  });
  staged->copy.origins = {group.origins.front()};
  std::vector<Group> groups = stageOperands(plan, staged->copy);
  groups.push_back(std::move(reader));
  return groups;
}

}  // namespace kiln::schedule::cpu
