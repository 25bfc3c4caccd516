#include "eval/compute.h"

#include "eval/batch.h"
#include "eval/contraction.h"

namespace kiln::eval {

Tensor materialize(const ir::Compute& compute, const Environment& environment) {
  const Grid grid{compute.axes, environment.valuesOf(sym::extentsOf(compute.axes))};
  Tensor result = Tensor::allocate(compute.body.dtype(), grid.shape);
  if (result.elementCount() == 0) return result;
  const ir::Scalar body = precomputeContractions(compute, environment);
  forEachPiece(0, grid.size(), [&](int64_t first, int64_t count) {
    Batch batch(environment, grid, first, count);
    storeLanes(batch.evaluate(body), result.mutableData() + first * byteSize(result.dtype()));
  });
  return result;
}

std::optional<Tensor> viewOf(const ir::Compute& compute, const Environment& environment) {
  const ir::ScalarNode& load = *compute.body;
  if (load.kind != ir::ScalarNode::Kind::Load) return std::nullopt;
  const Tensor& source = environment.tensor(load.tensor);
  const Grid grid{compute.axes, environment.valuesOf(sym::extentsOf(compute.axes))};
  if (grid.size() == 0) return std::nullopt;
  sym::Expr offset = 0;
  for (size_t axis = 0; axis < load.indices.size(); ++axis)
    offset += load.indices[axis] * source.strides()[axis];
  offset = sym::recombine(offset);
  Tensor::Dims strides(grid.axes.size());
  for (const sym::Term& term : offset.terms()) {
    const auto axis = grid.find(term.factors[0].get());
    if (!axis || term.factors.size() > 1) return std::nullopt;
    strides[*axis] = term.coefficient;
  }
  return source.view(grid.shape, std::move(strides), offset.offset());
}

}  // namespace kiln::eval
