#include "ops/windows/window.h"

namespace kiln::ops {
namespace {

template <typename List>
List perSpatialAxis(const ir::Attributes& attributes, std::string_view name, const ir::Type& x,
                    int64_t fallback) {
  List list = attributes.get<List>(name, {});
  if (list.empty()) list.assign(x.rank() - 2, fallback);
  if (std::ssize(list) != x.rank() - 2) {
    throw ModelError("has {} {} for the {} spatial axes of {}", list.size(), name, x.rank() - 2,
                     x.toString());
  }
  return list;
}

ir::Integers steps(const ir::Attributes& attributes, std::string_view name, const ir::Type& x) {
  auto list = perSpatialAxis<ir::Integers>(attributes, name, x, 1);
  for (const int64_t step : list) {
    if (step < 1) throw ModelError("needs positive {}, not {}", name, step);
  }
  return list;
}

}  // namespace

Window Window::of(const ir::Attributes& attributes, const ir::Type& x) {
  if (x.rank() < 2) throw ModelError("needs data with a batch and a channel axis, not {}", x.toString());
  return {steps(attributes, "strides", x), steps(attributes, "dilations", x),
          perSpatialAxis<sym::Exprs>(attributes, "pads_before", x, 0),
          perSpatialAxis<sym::Exprs>(attributes, "pads_after", x, 0)};
}

std::vector<ir::Parameter> Window::parameters(std::vector<ir::Parameter> own) {
  for (const char* name : {"strides", "dilations"})
    own.emplace_back(name, ir::Takes::Integers, ir::kOptional);
  for (const char* name : {"pads_before", "pads_after"})
    own.emplace_back(name, ir::Takes::Sizes, ir::kOptional);
  return own;
}

ir::Attributes Window::toAttributes() const {
  ir::Attributes attributes;
  if (!strides.empty()) attributes["strides"] = strides;
  if (!dilations.empty()) attributes["dilations"] = dilations;
  if (!padsBefore.empty()) attributes["pads_before"] = padsBefore;
  if (!padsAfter.empty()) attributes["pads_after"] = padsAfter;
  return attributes;
}

Sweep sweep(ir::Call& call, const Window& window, std::span<const sym::Expr> kernel, bool ceilMode) {
  const ir::Shape& shape = call[0]->type.shape;
  Sweep result;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t stride = window.strides[axis];
    const sym::Expr inputEnd = window.padsBefore[axis] + shape[axis + 2];
    const sym::Expr padded = inputEnd + window.padsAfter[axis];
    const sym::Expr span = window.span(axis, kernel[axis]);
    const sym::Expr room = padded - span + (ceilMode ? stride - 1 : 0);
    call.requireNonNegative(kernel[axis] - 1, "needs a positive kernel size, not {}", {kernel[axis]});
    call.requireNonNegative(room, "has a window of size {} that does not fit the padded size {}",
                            {span, padded});
    sym::Expr count = sym::floorDiv(room, stride) + 1;
    if (ceilMode) count = sym::min(count, sym::max(sym::ceilDiv(inputEnd, stride), 0));
    result.outputs.push_back(sym::index(fmt::format("o{}", axis), count));
    result.taps.push_back(sym::index(fmt::format("t{}", axis), kernel[axis]));
    result.positions.push_back(window.position(axis, result.outputs.back(), result.taps.back()));
  }
  result.inside = inBounds(result.positions, std::span(shape).subspan(2));
  return result;
}

sym::Exprs prepend(const sym::Expr& batch, const sym::Expr& channel, sym::Exprs spatial) {
  spatial.insert(spatial.begin(), {batch, channel});
  return spatial;
}

sym::Exprs inBounds(std::span<const sym::Expr> indices, std::span<const sym::Expr> shape) {
  sym::Exprs conditions;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    conditions.push_back(indices[axis]);
    conditions.push_back(shape[axis] - 1 - indices[axis]);
  }
  return conditions;
}

}  // namespace kiln::ops
