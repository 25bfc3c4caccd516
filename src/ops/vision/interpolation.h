#pragma once

#include "ir/op.h"

// Reading a tensor between its elements, for the definitions of operators.

namespace kiln::ops {

/// How much an element counts, by its distance from the point that is read.
struct Filter {
  bool cubic = false;
  /// The cubic's slope at distance 1.
  double slope = -0.75;

  /// The distance at which the weight ends.
  int64_t radius() const { return cubic ? 2 : 1; }
  ir::Scalar weight(const ir::Scalar& distance) const;
};

/// An element that takes part along one axis. Its position is a whole number of any dtype.
struct Tap {
  ir::Scalar position;
  ir::Scalar weight;
};
using Taps = std::vector<Tap>;

/// The elements around a float coordinate. They may lie outside the tensor.
Taps tapsAround(const Filter& filter, const ir::Scalar& coordinate);
/// Takes the weight from the taps that lie outside [0, size).
Taps zeroOutside(Taps taps, const sym::Expr& size);

/// weight * value, but 0 for a weight of 0 even if the value is not finite.
ir::Scalar weighted(const ir::Scalar& weight, const ir::Scalar& value);

/// Combines the weighted elements of x[leading..., taps...], in the dtype of the weights. There is one list
/// of taps for each remaining axis, and a tap outside reads the edge. Those axes must not be empty.
ir::Scalar interpolate(const ir::Value& x, const sym::Exprs& leading, const std::vector<Taps>& taps,
                       ir::Arithmetic combine = ir::Arithmetic::Add);

/// Requires that the spatial axes of the first input are not empty, unless the result is.
void requireSomethingToSample(ir::Call& call, const sym::Exprs& resultAxes);

}  // namespace kiln::ops
