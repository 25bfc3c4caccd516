#include "ops/common/axes.h"

#include <algorithm>

namespace kiln::ops {

int64_t normalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) throw ModelError("has no axis {} in a tensor of rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

ir::Integers normalizeAxes(const ir::Integers& axes, int64_t rank) {
  ir::Integers normalized;
  for (const int64_t given : axes) {
    const int64_t axis = normalizeAxis(given, rank);
    if (std::ranges::count(normalized, axis) > 0) throw ModelError("names axis {} twice", axis);
    normalized.push_back(axis);
  }
  return normalized;
}

ir::Integers axisRange(int64_t first, int64_t end) {
  ir::Integers axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace kiln::ops
