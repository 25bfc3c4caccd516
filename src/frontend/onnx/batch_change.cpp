#include "frontend/onnx/batch_change.h"

#include <algorithm>

#include "ops/indexing/gather.h"
#include "ops/movement/movement.h"

namespace kiln::frontend::onnx {
namespace {

using sym::Expr;

void note(const Context& context, const std::string& change) {
  std::vector<std::string>& notes = context.scope.import().batch->notes;
  std::string text = fmt::format("node {}: {}", quote(context.builder.origin()), change);
  // The body of a loop is converted several times.
  if (std::ranges::count(notes, text) == 0) notes.push_back(std::move(text));
}

ir::Shape withInferredSize(ir::Shape target, const Expr& elements) {
  const auto inferred = std::ranges::find(target, -1);
  if (inferred != target.end()) *inferred = sym::floorDiv(elements, -sym::product(target));
  return target;
}

struct Place {
  size_t axis = 0;
  /// How many runs of whole batches the axis holds.
  Expr outer;
};

/// The axes of `shape` that can hold a batch which `before` elements precede in row-major order.
std::vector<Place> placesFor(const Expr& before, const ir::Shape& shape) {
  std::vector<Place> places;
  Expr prefix = 1;
  for (size_t axis = 0; axis < shape.size(); prefix *= shape[axis++]) {
    const Expr outer = sym::floorDiv(before, prefix);
    if (sym::mod(before, prefix) == 0 && sym::mod(shape[axis], outer) == 0) places.push_back({axis, outer});
  }
  return places;
}

/// A literal 1 is most likely the batch, then a -1, then the start of an axis. The last axis holds features.
int likelihood(const Place& place, const ir::Shape& target, size_t oldAxis) {
  if (target[place.axis] == 1) return place.axis == oldAxis ? 5 : 4;
  if (place.axis + 1 == target.size()) return 0;
  if (target[place.axis] == -1) return 3;
  return place.outer == 1 ? 2 : 1;
}

}  // namespace

ir::Shape reshapeOverBatch(const Context& context, const ir::Shape& from, ir::Shape target) {
  std::optional<BatchChange>& batch = context.scope.import().batch;
  const auto holdsBatch = [&](const Expr& size) { return sym::dependsOn(size, batch->size); };
  if (!batch || std::ranges::count_if(from, holdsBatch) != 1 || std::ranges::any_of(target, holdsBatch))
    return target;

  const size_t oldAxis = std::ranges::find_if(from, holdsBatch) - from.begin();
  const auto merged = batch->outerRuns.find(from[oldAxis]);
  const Expr before =
      sym::product(std::span(from).first(oldAxis)) * (merged != batch->outerRuns.end() ? merged->second : 1);
  ir::Shape shape = withInferredSize(target, sym::substitute(sym::product(from), {{batch->size, 1}}));
  const std::vector<Place> places = placesFor(before, shape);
  if (places.empty()) return target;

  const Place place =
      std::ranges::max(places, {}, [&](const Place& each) { return likelihood(each, target, oldAxis); });
  shape[place.axis] *= batch->size;
  batch->outerRuns[shape[place.axis]] = place.outer;
  if (target[place.axis] != -1) {
    note(context, fmt::format("the target shape {} became {}", sym::toString(target), sym::toString(shape)));
  }
  return shape;
}

ir::Shape resizeOverBatch(const Context& context, std::string_view what, const ir::Shape& like,
                          ir::Shape target) {
  const std::optional<BatchChange>& batch = context.scope.import().batch;
  if (!batch || like.size() != target.size()) return target;
  const ir::Shape old = target;
  for (size_t axis = 0; axis < like.size(); ++axis) {
    if (like[axis] == batch->size && target[axis] == 1) target[axis] = batch->size;
  }
  if (target != old)
    note(context, fmt::format("{} {} became {}", what, sym::toString(old), sym::toString(target)));
  return target;
}

ir::Value repeatOverBatch(const Context& context, const ir::Value& x, const ir::Shape& like) {
  const ir::Shape shape = resizeOverBatch(context, "an operand of shape", like, x->type.shape);
  return shape == x->type.shape ? x : ops::broadcastTo(context.builder, x, shape);
}

ir::Value gatherOverBatch(const Context& context, const ir::Value& x, const ir::Value& indices) {
  const std::optional<BatchChange>& batch = context.scope.import().batch;
  if (!batch || x->type.rank() < 1 || indices->type.rank() < 2 ||
      !sym::dependsOn(x->type.shape[0], batch->size))
    return nullptr;
  const auto byRow = [&](const ir::Value& value) {
    ir::Shape shape = value->type.shape;
    const Expr rows = sym::dependsOn(shape[0], batch->size) ? batch->size : 1;
    shape[0] = sym::floorDiv(shape[0], rows);
    shape.insert(shape.begin(), rows);
    const ir::Value split = ops::reshape(context.builder, value, shape);
    shape[0] = batch->size;
    return ops::broadcastTo(context.builder, split, shape);
  };
  const ir::Value rows = byRow(x);
  const ir::Value result = ops::gatherNd(context.builder, rows, byRow(indices), 1);
  ir::Shape shape(result->type.shape.begin() + 1, result->type.shape.end());
  shape[0] *= batch->size;
  note(context, "the indices into the one row became indices into each row");
  return ops::reshape(context.builder, result, shape);
}

bool takesWholeBatch(const Context& context, const Expr& extent, const Expr& size) {
  const std::optional<BatchChange>& batch = context.scope.import().batch;
  if (!batch || extent != batch->size || size == extent || sym::substitute(size, {{extent, 1}}) != 1)
    return false;
  note(context, "a slice of the one row became a slice of all rows");
  return true;
}

}  // namespace kiln::frontend::onnx
