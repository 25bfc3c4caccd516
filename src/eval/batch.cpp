#include "eval/batch.h"

#include <array>
#include <numeric>

#include "support/error.h"

namespace kiln::eval {
namespace {

using Kind = ir::ScalarNode::Kind;

const Grid kNoAxes;

Lanes repeat(const ir::ScalarNode& constant, size_t count) {
  if (isFloat(constant.dtype)) return {constant.dtype, std::vector<double>(count, constant.real), {}};
  return {constant.dtype, {}, Integers(count, constant.integer)};
}

void scatter(const Lanes& from, const Integers& lanes, Lanes& to) {
  for (size_t i = 0; i < from.reals.size(); ++i) to.reals[lanes[i]] = from.reals[i];
  for (size_t i = 0; i < from.integers.size(); ++i) to.integers[lanes[i]] = from.integers[i];
}

void addMultiple(Integers& sum, const Integers& terms, int64_t factor) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] = wrappingAdd(sum[i], wrappingMultiply(terms[i], factor));
}

}  // namespace

Batch::Batch(const Environment& environment, const Grid& grid, int64_t first, int64_t count)
    : environment_(environment), grid_(grid), first_(first), count_(count) {}

Batch::Batch(const Environment& environment) : Batch(environment, kNoAxes, 0, 1) {}

Batch::Batch(Batch& parent, Integers owners) : Batch(parent, std::move(owners), kNoAxes, 0) {}

Batch::Batch(Batch& parent, Integers owners, const Grid& grid, int64_t first)
    : environment_(parent.environment_),
      grid_(grid),
      first_(first),
      count_(std::ssize(owners)),
      parent_(&parent),
      owners_(std::move(owners)) {}

const Lanes& Batch::evaluate(const ir::Scalar& scalar) {
  if (const auto found = scalars_.find(scalar.get()); found != scalars_.end()) return found->second;
  Lanes lanes = compute(*scalar);
  return scalars_[scalar.get()] = std::move(lanes);
}

Lanes Batch::compute(const ir::ScalarNode& node) {
  switch (node.kind) {
    case Kind::Constant: return repeat(node, count_);
    case Kind::Index: return {DType::I64, {}, indices(node.indices[0])};
    case Kind::Load: return load(node);
    case Kind::Cast: return castLanes(node.dtype, evaluate(node.operands[0]));
    case Kind::Bitcast: return bitcastLanes(node.dtype, evaluate(node.operands[0]));
    case Kind::When: return choose(node);
    case Kind::Bind: return bind(node);
    case Kind::Reduce: return reduce(node);
    case Kind::Apply: break;
  }
  std::array<const Lanes*, 3> operands{};
  for (size_t i = 0; i < node.operands.size(); ++i) operands.at(i) = &evaluate(node.operands[i]);
  return applyLanes(node.op, std::span(operands).first(node.operands.size()));
}

Lanes Batch::load(const ir::ScalarNode& node) {
  const Tensor& tensor = environment_.tensor(node.tensor);
  // Indices that are plain axes of the grid, as most are, need one pass between them.
  Integers strides(grid_.axes.size());
  std::vector<size_t> others;
  for (size_t axis = 0; axis < node.indices.size(); ++axis) {
    const auto own = grid_.find(node.indices[axis].asAtom());
    if (own && grid_.shape[*own] <= tensor.shape()[axis]) {
      strides[*own] += tensor.strides()[axis];
    } else if (node.indices[axis] != 0 || tensor.shape()[axis] == 0) {
      others.push_back(axis);
    }
  }
  Integers offsets = grid_.affine(0, strides, first_, count_);
  for (const size_t axis : others) {
    const Integers positions = indices(node.indices[axis]);
    const auto size = static_cast<uint64_t>(tensor.shape()[axis]);
    ensure(std::ranges::all_of(positions, [&](uint64_t at) { return at < size; }), "a load is out of range");
    addMultiple(offsets, positions, tensor.strides()[axis]);
  }
  return loadLanes(node.dtype, tensor.data(), offsets);
}

Lanes Batch::choose(const ir::ScalarNode& node) {
  Integers signs(count_);
  for (const sym::Expr& condition : node.indices) {
    const Integers slack = indices(condition);
    for (int64_t lane = 0; lane < count_; ++lane) signs[lane] |= slack[lane];
  }
  std::array<Integers, 2> chosen;
  for (int64_t lane = 0; lane < count_; ++lane) chosen[signs[lane] < 0 ? 1 : 0].push_back(lane);
  Lanes result = Lanes::zeros(node.dtype, count_);
  for (size_t branch = 0; branch < chosen.size(); ++branch) {
    const Integers& lanes = chosen[branch];
    if (std::ssize(lanes) == count_) return evaluate(node.operands[branch]);
    if (!lanes.empty()) scatter(Batch(*this, lanes).evaluate(node.operands[branch]), lanes, result);
  }
  return result;
}

Lanes Batch::bind(const ir::ScalarNode& node) {
  const Integers& values = evaluate(node.operands[0]).integers;
  const Integers extents = indices(sym::extentOf(node.indices[0]));
  for (int64_t lane = 0; lane < count_; ++lane) checkIndex(values[lane], extents[lane], node.origin);
  Integers everyLane(count_);
  std::iota(everyLane.begin(), everyLane.end(), 0);
  Batch inner(*this, std::move(everyLane));
  inner.atoms_[node.indices[0].asAtom()] = values;
  return inner.evaluate(node.operands[1]);
}

Lanes Batch::reduce(const ir::ScalarNode& node) {
  std::vector<Integers> extents;
  for (const sym::Expr& axis : node.indices) extents.push_back(indices(sym::extentOf(axis)));
  Lanes totals = repeat(*ir::identityOf(node.op, node.dtype), count_);
  // Lanes with equal extents share one grid, whose first axis is the lane.
  for (int64_t begin = 0, end = 0; begin < count_; begin = end) {
    const auto agrees = [&](const Integers& extent) { return extent[end] == extent[begin]; };
    while (end < count_ && std::ranges::all_of(extents, agrees)) ++end;
    Grid grid{node.indices, {end - begin}};
    grid.axes.insert(grid.axes.begin(), 0);
    for (const Integers& extent : extents) grid.shape.push_back(extent[begin]);
    Integers laneStrides(grid.shape.size());
    laneStrides.front() = 1;
    forEachPiece(0, grid.size(), [&](int64_t first, int64_t count) {
      Batch inner(*this, grid.affine(begin, laneStrides, first, count), grid, first);
      accumulateLanes(node.op, totals, inner.evaluate(node.operands[0]), inner.owners_);
    });
  }
  totals.normalize();
  return totals;
}

Integers Batch::indices(const sym::Expr& expr) {
  const auto ownAxis = [&](const sym::Term& term) {
    return term.factors.size() == 1 ? grid_.find(term.factors[0].get()) : std::nullopt;
  };
  Integers strides(grid_.axes.size());
  for (const sym::Term& term : expr.terms()) {
    if (const auto axis = ownAxis(term)) strides[*axis] = term.coefficient;
  }
  Integers sum = grid_.affine(expr.offset(), strides, first_, count_);
  for (const sym::Term& term : expr.terms()) {
    if (ownAxis(term)) continue;
    Integers product = indices(term.factors[0]);
    for (const sym::AtomRef& factor : std::span(term.factors).subspan(1)) {
      std::ranges::transform(product, indices(factor), product.begin(), wrappingMultiply);
    }
    addMultiple(sum, product, term.coefficient);
  }
  return sum;
}

const Integers& Batch::indices(const sym::AtomRef& atom) {
  if (const auto found = atoms_.find(atom.get()); found != atoms_.end()) return found->second;
  Integers values = computeIndices(atom);
  return atoms_[atom.get()] = std::move(values);
}

Integers Batch::computeIndices(const sym::AtomRef& atom) {
  if (!atom->isSymbol()) {
    Integers values = indices(atom->left);
    std::ranges::transform(values, indices(atom->right), values.begin(),
                           [&](int64_t left, int64_t right) { return applyAtom(atom->kind, left, right); });
    return values;
  }
  if (grid_.find(atom.get())) return indices(sym::Expr(atom));
  Integers values(count_, parent_ == nullptr ? environment_.valueOf(*atom) : 0);
  if (parent_ != nullptr) {
    const Integers& outer = parent_->indices(atom);
    for (int64_t lane = 0; lane < count_; ++lane) values[lane] = outer[owners_[lane]];
  }
  return values;
}

}  // namespace kiln::eval
