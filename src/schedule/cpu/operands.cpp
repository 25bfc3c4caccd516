#include "schedule/cpu/operands.h"

#include <algorithm>

#include "schedule/cpu/schedules.h"
#include "schedule/estimate.h"
#include "sym/bounds.h"

namespace kiln::schedule::cpu {
namespace {

constexpr int64_t kFewChannels = 8;
/// With fewer columns, a copy costs more than the strided reads that it saves.
constexpr int64_t kColumnsWorthCopying = 32;

/// The position of the tensor's axis along which the sum runs longest without meeting a border.
std::optional<size_t> channelAxis(const Contraction& contraction) {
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
  return longest >= kFewChannels ? best : std::nullopt;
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

void stage(Plan& plan, Factor& factor, const ir::Compute& copy, const AxisOrder& order, sym::Exprs indices,
           const std::string& origin) {
  const ir::Value staged = plan.layouts.temporary(copy.type(), order);
  scheduleGroup(plan, groupOf(staged, copy, origin));
  factor.load = load(staged, std::move(indices));
}

/// Makes a copy with zeros around it, so that the guards can go.
bool stagePadded(Plan& plan, Factor& factor, const std::string& origin) {
  if (!guardsAreBounds(factor)) return false;
  const ir::Value source = factor.load->tensor;
  sym::Exprs axes;
  sym::Exprs from;
  sym::Exprs inside;
  sym::Exprs indices = factor.load->indices;
  for (size_t i = 0; i < indices.size(); ++i) {
    const auto ends = endsOf(indices[i]);
    if (!ends) return false;
    axes.push_back(sym::index("i", sym::max(ends->second - ends->first + 1, 0)));
    from.push_back(axes[i] + ends->first);
    inside.insert(inside.end(), {from[i], source->type.shape[i] - 1 - from[i]});
    indices[i] = indices[i] - ends->first;
  }
  const DType dtype = factor.whole.dtype();
  const ir::Scalar body = when(inside, cast(dtype, load(source, from)), ir::constant(dtype, 0));
  stage(plan, factor, {axes, body}, plan.layouts.orderOf(source), std::move(indices), origin);
  factor.guards.clear();
  return true;
}

}  // namespace

bool guardsAreBounds(const Factor& factor) {
  sym::Exprs bounds;
  for (size_t i = 0; i < factor.load->indices.size(); ++i) {
    const sym::Expr& size = factor.load->tensor->type.shape[i];
    bounds.insert(bounds.end(), {factor.load->indices[i], size - 1 - factor.load->indices[i]});
  }
  return std::ranges::all_of(factor.guards,
                             [&](const sym::Expr& guard) { return std::ranges::count(bounds, guard) > 0; });
}

void stageLeft(Plan& plan, Contraction& contraction, const std::string& origin) {
  Factor& left = contraction.left;
  const auto channel = channelAxis(contraction);
  if (!channel && !left.guards.empty() && stagePadded(plan, left, origin)) return;

  const ir::Value source = left.load->tensor;
  const bool strided = channel && plan.layouts[source].strides[*channel] != 1 &&
                       typical(sym::extentOf(contraction.column)) >= kColumnsWorthCopying;
  if (!strided && source->type.dtype == left.whole.dtype()) return;
  const sym::Exprs axes = ir::makeAxes(source->type.shape);
  stage(plan, left, {axes, cast(left.whole.dtype(), load(source, axes))},
        channel ? orderEndingIn(axes.size(), *channel) : plan.layouts.orderOf(source), left.load->indices,
        origin);
}

std::optional<Weights> packRight(const Contraction& contraction, const sym::Exprs& depth, TileShape shape) {
  const ir::Scalar& load = contraction.right.load;
  if (!load->tensor->constant) return std::nullopt;
  const Tensor& tensor = *load->tensor->constant;
  sym::Expr offset;
  for (size_t i = 0; i < load->indices.size(); ++i) offset += load->indices[i] * tensor.strides()[i];
  offset = sym::recombine(offset);

  sym::Exprs axes = contraction.batch;
  axes.insert(axes.end(), depth.begin(), depth.end());
  axes.push_back(contraction.column);
  Tensor::Dims sizes;
  Tensor::Dims strides;
  for (const sym::Expr& axis : axes) {
    const auto stride = sym::strideOf(offset, axis);
    if (!stride || !stride->isConstant() || !sym::extentOf(axis).isConstant()) return std::nullopt;
    sizes.push_back(sym::extentOf(axis).offset());
    strides.push_back(stride->offset());
    offset = offset - axis * *stride;
  }
  if (!offset.isConstant()) return std::nullopt;
  return Weights{tensor.view(sizes, strides, offset.offset()), shape.width(), shape.lanes,
                 contraction.batch.size()};
}

loop::Value addZeros(KernelWriter& writer, DType dtype, int64_t count) {
  static constexpr double kZero = 0;
  return writer.addWeights({Tensor(dtype, {count}, &kZero, nullptr, {0})});
}

}  // namespace kiln::schedule::cpu
