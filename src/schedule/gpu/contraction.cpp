// Matrix products and convolutions. One block owns a tile of the result, and one split of the depth.
//
//   for batch, split, tile of columns, tile of rows:       the blocks
//     sum the tile over the split's chunks                 see tile.cpp
//     epilogue(tile), or with splits: store the sums
//   for result:                                            with splits, in the next launch
//     epilogue(sum of the splits)                          in a fixed order, so without atomics

#include "schedule/estimate.h"
#include "schedule/gpu/schedules.h"
#include "schedule/gpu/space.h"
#include "schedule/gpu/tile.h"
#include "support/error.h"
#include "sym/bounds.h"

namespace kiln::schedule::gpu {
namespace {

/// With so few rows each weight is used about once, and nothing is gained by staging it.
constexpr int64_t kMostUntiledRows = 2;
/// Smaller weights arrive too soon for that to matter.
constexpr int64_t kLeastStreamedWeights = 1 << 14;

/// Whether the rows are a batch or a length that may be 1, as in a decoding step. Those of a map hardly are.
bool gainsFromFewRows(const Product& product) {
  const auto isStrided = [](const sym::Term& term) {
    return std::ranges::any_of(term.factors,
                               [](const auto& atom) { return atom->kind == sym::Atom::Kind::FloorDiv; });
  };
  const sym::Expr rows = countOf(product.left.lines);
  return leastCountOf(product.left.lines) <= kMostUntiledRows && !sym::provesLess(kMostUntiledRows, rows) &&
         std::ranges::none_of(rows.terms(), isStrided) && product.depth.size() == 1 &&
         (countOf(product.depth) * countOf(product.right.lines)).constant() >= kLeastStreamedWeights;
}

/// Has the product store the sums of each split, and returns the group that finishes from them.
Group divertSums(Plan& plan, Product& product, const sym::Expr& split) {
  sym::Exprs position = product.group.axes;
  position.insert(position.begin(), split);
  const ir::Value parts = plan.layouts.temporary({product.reduction.dtype(), sym::extentsOf(position)},
                                                 rowMajorOrder(position.size()));
  ir::Scalar total;
  for (int64_t i = 0; i < sym::extentOf(split).offset(); ++i) {
    const ir::Scalar part = load(parts, sym::substitute(position, {{split, i}}));
    total = total ? total + part : part;
  }
  Group rest = withReduction(product, total);
  product.group.result = parts;
  product.group.position = position;
  product.group.body = product.reduction;
  return rest;
}

/// Has a group that reads each result once, such as a normalisation, compute it too. Returns false if it
/// cannot.
bool joinReader(const Group& group, Group& reader) {
  std::set<sym::Exprs> places;
  bool looksUp = false;
  visit(reader.body, [&](const ir::Scalar& node) {
    if (node->tensor == group.result) places.insert(node->indices);
  });
  visit(group.body,
        [&](const ir::Scalar& node) { looksUp = looksUp || node->kind == ir::ScalarNode::Kind::Bind; });
  if (reader.anchorOrder || looksUp || places.size() != 1 || !coverOnce(group.position, group.axes) ||
      !coverOnce(*places.begin(), reader.axes)) {
    return false;
  }
  sym::Substitution values;
  for (const sym::Expr& axis : group.axes) values[axis] = 0;
  for (size_t i = 0; i < group.position.size(); ++i) {
    if (group.position[i] != 0) values[group.position[i]] = (*places.begin())[i];
  }
  const ir::Scalar element = substitute(group.body, values);
  reader.body = transform(
      reader.body, [&](const ir::Scalar& node) { return node->tensor == group.result ? element : node; });
  reader.origins.insert(reader.origins.begin(), group.origins.back());
  return true;
}

void launchLoops(Plan& plan, const Group& group, const sym::Expr& flops) {
  KernelWriter writer(plan);
  std::string description = writeLoops(writer, group);
  writer.launch(std::move(description), group.origins, flops);
}

}  // namespace

void scheduleContraction(Plan& plan, const Group& group, const Contraction& contraction, Group* reader) {
  const Product product = Product::of(plan, group, contraction);
  const auto untiled = [&] {
    const ir::Scalar term = product.left.factor.whole * product.right.factor.whole;
    launchLoops(plan, withReduction(product, reduce(ir::Arithmetic::Add, product.depth, term)),
                flopsOf(group));
  };
  scheduleByRows(plan, product, untiled,
                 [&](bool isOnly) { launchTiles(plan, product, isOnly ? reader : nullptr); });
}

void scheduleByRows(Plan& plan, const Product& product, const std::function<void()>& untiled,
                    const std::function<void(bool isOnly)>& tiled) {
  const sym::Expr rows = countOf(product.left.lines);
  if (typical(rows) <= kMostUntiledRows) return untiled();
  if (!gainsFromFewRows(product)) return tiled(true);
  size_t first = plan.launches.size();
  tiled(false);
  plan.restrictLaunches(first, rows - kMostUntiledRows);

  std::set<sym::Expr> symbols;
  sym::collectSymbols(rows, symbols);
  AssumedSizes ones;
  for (const sym::Expr& symbol : symbols) ones[symbol.asAtom()->id] = 1;
  const Assuming assuming(ones);
  first = plan.launches.size();
  untiled();
  plan.restrictLaunches(first, kMostUntiledRows + 1 - rows);
}

void launchTiles(Plan& plan, Product product, Group* reader) {
  const Group group = product.group;
  const auto tiling =
      chooseTiling(product.problem(), std::nullopt, *plan.machine.gpu, plan.choices, group.origins);
  if (!tiling) internalError("no tiling fits the GPU");
  const sym::Expr split = sym::index("split", tiling->splits);
  const auto rest = tiling->splits > 1 ? std::optional(divertSums(plan, product, split)) : std::nullopt;

  KernelWriter w(plan);
  // Neighbouring blocks share their weights.
  const sym::Exprs counts{countOf(product.batch), tiling->splits,
                          sym::ceilDiv(countOf(product.right.lines), tiling->columns()),
                          sym::ceilDiv(countOf(product.left.lines), tiling->rows())};
  sym::Exprs digits = sym::unflatten(w.startTasks(sym::product(counts)), counts);
  w.startThreads(tiling->threads());
  for (size_t i = 0; i < digits.size(); ++i) digits[i] = w.let("tile", digits[i], counts[i]);
  writeTile(w, product, *tiling,
            {.scope = Emitter(w).at(product.batch, digits[0]).at(split, digits[1]),
             .firstRow = digits[3] * tiling->rows(),
             .firstColumn = digits[2] * tiling->columns(),
             .split = digits[1],
             .memory = w.reserveScratch(
                 DType::U8, std::max(tiling->sharedBytes(),
                                     tiling->cap > 0 ? sharedBytesToCap(tiling->cap, *plan.machine.gpu) : 0)),
             .awaits = true});
  w.launch(fmt::format("contraction {} in tiles {}", product.describe(), tiling->name()), group.origins,
           flopsOf(group));
  if (rest && (reader == nullptr || !joinReader(*rest, *reader))) launchLoops(plan, *rest, 0);
}

}  // namespace kiln::schedule::gpu
