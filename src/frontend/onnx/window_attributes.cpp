#include "frontend/onnx/window_attributes.h"

#include <fmt/format.h>

#include <algorithm>

namespace kiln::frontend::onnx {
namespace {

ir::Integers listOf(const Context& context, std::string_view name, size_t count, int64_t lowest,
                    int64_t fallback) {
  ir::Integers values = context.integers(name);
  if (values.empty()) values.assign(count, fallback);
  const auto fits = [&](int64_t value) { return value >= lowest && value <= sym::kMaxSize; };
  if (values.size() == count && std::ranges::all_of(values, fits)) return values;
  throw ModelError("needs {} {}{}, not [{}]", count, lowest > 0 ? "positive " : "", name,
                   fmt::join(values, ", "));
}

}  // namespace

ops::Window explicitWindow(const Context& context, size_t spatialRank) {
  const ir::Integers pads = listOf(context, "pads", 2 * spatialRank, -sym::kMaxSize, 0);
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  return {listOf(context, "strides", spatialRank, 1, 1),
          listOf(context, "dilations", spatialRank, 1, 1),
          {pads.begin(), middle},
          {middle, pads.end()}};
}

ops::Window windowOf(const Context& context, const ir::Shape& data, const sym::Exprs& taps) {
  if (taps.empty() || data.size() != taps.size() + 2) {
    throw ModelError("cannot move a kernel of {} over data of shape {}", sym::toString(taps),
                     sym::toString(data));
  }
  ops::Window window = explicitWindow(context, taps.size());
  const std::string_view mode =
      context.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  if (mode == "NOTSET" || mode.empty()) return window;
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    const sym::Expr& size = data[axis + 2];
    const sym::Expr lastStart = (sym::ceilDiv(size, window.strides[axis]) - 1) * window.strides[axis];
    const sym::Expr total =
        mode == "VALID" ? 0 : sym::max(lastStart + window.span(axis, taps[axis]) - size, 0);
    window.padsBefore[axis] = mode == "SAME_UPPER" ? sym::floorDiv(total, 2) : sym::ceilDiv(total, 2);
    window.padsAfter[axis] = total - window.padsBefore[axis];
  }
  return window;
}

sym::Exprs tapsOf(const ir::Value& x, const ir::Value& weights) {
  if (x->type.rank() < 3 || weights->type.rank() != x->type.rank()) {
    throw ModelError("cannot convolve {} with {}", x->type.toString(), weights->type.toString());
  }
  return {weights->type.shape.begin() + 2, weights->type.shape.end()};
}

}  // namespace kiln::frontend::onnx
