#include "schedule/cpu/causal.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "schedule/cpu/cut.h"
#include "schedule/cpu/schedules.h"
#include "schedule/cpu/softmax.h"
#include "schedule/emitter.h"
#include "support/element.h"

namespace kiln::schedule::cpu {
namespace {

using ir::Arithmetic;
using ir::Scalar;
using Kind = ir::ScalarNode::Kind;

/// A moderate score with this added has an exponential of 0 beside one with something moderate added.
constexpr double kHidden = -1e30;
constexpr double kModerate = 1e27;
/// While the squares of all queries and keys add up to less than this, so does each of their products.
constexpr double kMostEnergy = 1e20;
/// With fewer, packing the keys once for each band costs more than skipping saves.
constexpr int64_t kMinKeys = 256;

bool applies(const Scalar& node, Arithmetic op) { return computes(node, Kind::Apply, op); }

bool testsForNan(const Scalar& condition, const Scalar& value) {
  if (!applies(condition, Arithmetic::Not) || !applies(condition->operands[0], Arithmetic::Equal))
    return false;
  return std::ranges::all_of(condition->operands[0]->operands,
                             [&](const Scalar& side) { return side.get() == value.get(); });
}

/// Whether the condition is the same for all keys of a row, however many of the hidden ones are read.
bool holdsForWholeRows(const Scalar& condition, const Softmax& softmax) {
  bool holds = !freeSymbols(condition).contains(softmax.sum->indices[0]);
  visit(condition, [&](const Scalar& node) {
    holds = holds && (node->kind != Kind::Reduce || node.get() == softmax.largest.get() ||
                      node.get() == softmax.sum.get());
  });
  return holds;
}

/// A softmax of `scores` over one axis. Exporters put zeros in place of a row that is wholly hidden, which
/// they tell by its NaNs or by its mask.
std::optional<Softmax> matchWeights(const Scalar& body, const ir::Value& scores) {
  const bool isGuarded = applies(body, Arithmetic::Select) && body->operands[1]->kind == Kind::Constant &&
                         body->operands[1]->real == 0;
  const Scalar& quotient = isGuarded ? body->operands[2] : body;
  auto softmax = matchSoftmax(quotient);
  if (!softmax || softmax->score->tensor != scores || softmax->sum->indices.size() != 1) return std::nullopt;
  const Scalar& condition = body->operands[0];
  if (isGuarded && !testsForNan(condition, quotient) && !holdsForWholeRows(condition, *softmax))
    return std::nullopt;
  return softmax;
}

/// Whether a formula of the product of queries and keys is moderate whenever that product is below
/// kMostEnergy.
bool staysModerate(const Scalar& score) {
  std::unordered_map<const ir::ScalarNode*, double> bounds;
  const auto boundOf = [&](const Scalar& node) -> double {
    if (node->kind == Kind::Constant) return std::abs(node->real);
    if (node->kind == Kind::Reduce) return kMostEnergy;
    if (node->kind != Kind::Apply) return INFINITY;
    const double first = bounds.at(node->operands.front().get());
    const double last = bounds.at(node->operands.back().get());
    switch (exactOf(node->op)) {
      case Arithmetic::Add:
      case Arithmetic::Sub: return first + last;
      case Arithmetic::Mul: return first * last;
      case Arithmetic::Div: return node->operands[1]->kind == Kind::Constant ? first / last : INFINITY;
      case Arithmetic::Tanh: return first <= kModerate ? 1 : INFINITY;
      default: return INFINITY;
    }
  };
  visit(score, [&](const Scalar& node) {
    const double bound = boundOf(node);
    bounds[node.get()] = bound <= kModerate ? bound : INFINITY;
  });
  return bounds.at(score.get()) <= kModerate;
}

/// The least and the most by which a query's last visible key follows it, if each sees one.
std::optional<sym::Range> leadsOf(const Scalar& body, const sym::Expr& query, const sym::Expr& key) {
  if (!applies(body, Arithmetic::Add) || byteSize(body.dtype()) < 4) return std::nullopt;
  const size_t side = body->operands[0]->kind == Kind::Load ? 0 : 1;
  const Scalar& mask = body->operands[side];
  if (mask->kind != Kind::Load || !mask->tensor->constant || !staysModerate(body->operands[1 - side]))
    return std::nullopt;
  sym::Exprs expected(std::max<size_t>(mask->indices.size(), 2) - 2, 0);
  expected.insert(expected.end(), {query, key});
  const Tensor& tensor = *mask->tensor->constant;
  if (mask->indices != expected || !sym::extentOf(query).isConstant() || !sym::extentOf(key).isConstant()) {
    return std::nullopt;
  }
  const auto strides = std::span(tensor.strides()).last(2);
  const auto maskAt = [&](int64_t q, int64_t k) {
    return readFloat(tensor.dtype(),
                     tensor.data() + (q * strides[0] + k * strides[1]) * byteSize(tensor.dtype()));
  };
  sym::Range leads{0, 0};
  for (int64_t q = 0; q < sym::extentOf(query).offset(); ++q) {
    int64_t last = sym::extentOf(key).offset() - 1;
    while (last >= 0 && maskAt(q, last) <= kHidden) --last;
    if (last < 0 || !(std::abs(maskAt(q, last)) <= kModerate)) return std::nullopt;
    leads = {std::min(leads.lowest, last - q), std::max(leads.highest, last - q)};
  }
  return leads;
}

/// Whether the squares of all that a factor reads, from `firstKey` on, add up to at most half of kMostEnergy.
loop::Value isModerate(KernelWriter& w, const Group& group, const Scalar& factor, const sym::Expr& key,
                       const sym::Expr& firstKey) {
  const sym::Expr later = sym::index("key", sym::extentOf(key) - firstKey);
  const Scalar element = substitute(factor, {{key, firstKey + later}});
  sym::Exprs axes = soleReduction(group.body)->indices;
  axes.insert(axes.end(), group.axes.begin(), group.axes.end());
  axes.push_back(later);
  const std::set<sym::Expr> used = freeSymbols(element);
  std::erase_if(axes, [&](const sym::Expr& axis) { return !used.contains(axis); });
  const Scalar energy = reduce(Arithmetic::Add, axes, element * element);
  return Emitter(w).emit(ir::less(energy, ir::constant(energy.dtype(), kMostEnergy / 2)));
}

}  // namespace

std::optional<CausalAttention> matchCausalAttention(const Chain& chain, const Machine& machine) {
  if (chain.stages.size() < 3 || !chain.stages.back().cut.band) return std::nullopt;
  const size_t first = chain.stages.size() - 3;
  const Stage& scores = chain.stages[first];
  const Stage& weights = chain.stages[first + 1];
  const Stage& mixed = chain.stages[first + 2];
  const auto scoring = schemeOf(scores.group, machine).contraction;
  const auto mixing = schemeOf(mixed.group, machine).contraction;
  const auto softmax = matchWeights(weights.group.body, scores.group.result);
  const auto isPlain = [](const Stage& stage) {
    return stage.handover.step == 1 && stage.handover.first == 0 && stage.handover.last == 0;
  };
  if (!scoring || !mixing || !softmax || mixing->depth.size() != 1 || !isPlain(scores) || !isPlain(weights))
    return std::nullopt;

  // The keys are the last dimension of both tensors in between, for their writers and their readers.
  const CausalAttention attention{first, {scoring->column, softmax->sum->indices[0], mixing->depth[0]}};
  const auto& [scored, weighted, summed] = attention.keyAxes;
  const bool linesUp =
      scores.group.position.back() == scored && softmax->score->indices.back() == weighted &&
      weights.group.position.back() == weighted && mixing->left.load->indices.back() == summed &&
      mixing->left.load->tensor == weights.group.result &&
      loadsOf(mixed.group.body, weights.group.result).size() == 1 &&
      sym::extentOf(scored) == sym::extentOf(weighted) && sym::extentOf(scored) == sym::extentOf(summed);
  const int64_t keys = sym::extentOf(scored).constant().value_or(0);
  if (!linesUp || keys < kMinKeys || !scores.cut.band) return std::nullopt;
  const auto leads = leadsOf(scores.group.body, *scores.cut.band, scored);
  if (!leads || 2 * leads->highest > keys) return std::nullopt;
  return CausalAttention{first, attention.keyAxes, leads->highest, -leads->lowest};
}

sym::Expr countKeysToRead(KernelWriter& writer, const CausalAttention& causal, std::span<const Group> slices,
                          const sym::Expr& start, const sym::Expr& rows) {
  KernelWriter& w = writer;
  const sym::Expr& all = sym::extentOf(causal.keyAxes[0]);
  const sym::Expr seen = w.let("seen", sym::min(all, start + rows + causal.lead), all + 1);
  // Each query's last visible key is checked too, since its score is what the hidden ones must fall short of.
  const sym::Expr first = w.let("first", sym::min(all, sym::max(start - causal.lag, 0)), all + 1);
  const Group& scores = slices[causal.scores];
  const Group& mixed = slices[causal.scores + 2];
  const auto factorOf = [](const Group& group, size_t side) {
    return soleReduction(group.body)->operands[0]->operands[side];
  };
  const loop::Value count = w.variable(w.index(all));
  w.branch(w.allNonNegative({all - seen - 1}), [&] {
    loop::Value maySkip = isModerate(w, mixed, factorOf(mixed, 1), causal.keyAxes[2], seen);
    for (const size_t side : {0, 1})
      maySkip = w.both(maySkip, isModerate(w, scores, factorOf(scores, side), causal.keyAxes[0], first));
    w.write(count, w.select(maySkip, w.index(seen), w.index(all)));
  });
  return w.let("keys", w.read(count), all + 1);
}

}  // namespace kiln::schedule::cpu
