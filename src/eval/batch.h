#pragma once

#include <unordered_map>

#include "eval/environment.h"
#include "eval/grid.h"
#include "ir/scalar.h"

namespace kiln::eval {

/// Evaluates scalars at consecutive points of a grid, one point to a lane, each shared node once.
/// Reductions, guards and bindings work in a nested batch, each of whose lanes belongs to one of the
/// parent's.
class Batch {
 public:
  Batch(const Environment& environment, const Grid& grid, int64_t first, int64_t count);
  /// One lane, and no indices but those of the environment.
  explicit Batch(const Environment& environment);

  /// The result lives as long as this batch, which `scalar` must outlive.
  const Lanes& evaluate(const ir::Scalar& scalar);

 private:
  Batch(Batch& parent, Integers owners);
  Batch(Batch& parent, Integers owners, const Grid& grid, int64_t first);

  Lanes compute(const ir::ScalarNode& node);
  Lanes load(const ir::ScalarNode& node);
  Lanes choose(const ir::ScalarNode& node);
  Lanes bind(const ir::ScalarNode& node);
  Lanes reduce(const ir::ScalarNode& node);

  Integers indices(const sym::Expr& expr);
  const Integers& indices(const sym::AtomRef& atom);
  Integers computeIndices(const sym::AtomRef& atom);

  const Environment& environment_;
  const Grid& grid_;
  int64_t first_;
  int64_t count_;
  Batch* parent_ = nullptr;
  Integers owners_;
  std::unordered_map<const sym::Atom*, Integers> atoms_;
  std::unordered_map<const ir::ScalarNode*, Lanes> scalars_;
};

}  // namespace kiln::eval
