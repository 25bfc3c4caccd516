#include "ops/windows/reach.h"

#include <numeric>
#include <utility>

namespace kiln::ops {

using sym::Expr;

namespace {

/// The x in [0, modulus) with value * x = 1 modulo `modulus`, with which `value` shares no factor.
int64_t modularInverse(int64_t value, int64_t modulus) {
  int64_t inverse = 0;
  int64_t next = 1;
  for (int64_t a = modulus, b = value % modulus; b != 0; a = std::exchange(b, a % b))
    inverse = std::exchange(next, inverse - a / b * next);
  return inverse < 0 ? inverse + modulus : inverse;
}

}  // namespace

Reach reachOf(const Window& window, std::span<const Expr> places, std::span<const Expr> counts,
              std::span<const Expr> kernel) {
  Reach reach;
  for (size_t axis = 0; axis < places.size(); ++axis) {
    const int64_t stride = window.strides[axis];
    const int64_t dilation = window.dilations[axis];
    const Expr place = places[axis] + window.padsBefore[axis];
    // The taps for which place - tap * dilation is a multiple of the stride are `period` apart.
    const int64_t common = std::gcd(stride, dilation);
    const int64_t period = stride / common;
    const Expr first =
        sym::mod(sym::floorDiv(place, common) * modularInverse(dilation / common, period), period);
    const Expr term =
        reach.terms.emplace_back(sym::index(fmt::format("t{}", axis), sym::ceilDiv(kernel[axis], period)));
    const Expr tap = reach.taps.emplace_back(first + term * period);
    const Expr start = sym::floorDiv(dilation == 1 ? place : place - first * dilation, stride);
    const Expr position = reach.positions.emplace_back(start - term * (dilation / common));
    reach.inside.insert(reach.inside.end(), {position, counts[axis] - 1 - position, kernel[axis] - 1 - tap,
                                             -sym::mod(place, common)});
  }
  return reach;
}

}  // namespace kiln::ops
