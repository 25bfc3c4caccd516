#pragma once

#include "ops/gradients/gradients.h"
#include "ops/gradients/term.h"

namespace kiln::ops {

/// What a derivative is asked: to take `gradient` from the node's output back to the input at `position`.
struct Backward {
  ir::Builder& builder;
  const ir::Node& node;
  size_t position;
  ir::Value gradient;

  const ir::Value& input() const { return node.inputs[position]; }
  const ir::Shape& shape() const { return input()->type.shape; }
  int64_t axis() const { return attribute<int64_t>("axis"); }
  const ir::Integers& axes() const { return attribute<ir::Integers>("axes"); }
  template <typename T>
  const T& attribute(std::string_view name) const {
    return node.attributes.get<T>(name);
  }

  /// For formulas: the gradient, an input and the output, with 16-bit floats widened.
  Term g() const { return Term(builder, gradient).widened(); }
  Term x(size_t which = 0) const { return Term(builder, node.inputs[which]).widened(); }
  Term y() const { return Term(builder, node.outputs[0]).widened(); }
};

/// Gives null for zero. The result may be of any float dtype, and of a shape that the input broadcasts to.
/// Where a function has a corner, the derivative is the one that PyTorch takes.
using Derivative = ir::Value (*)(const Backward&);

/// The derivative of a function of one element, from a formula of the gradient, the input and the output.
template <auto Formula>
ir::Value byFormula(const Backward& b) {
  const Term g = b.g();
  const Term x = b.x();
  return Formula(g, x, b.y());
}
using In = const Term&;

// What several derivatives share.

inline ir::Value unchanged(const Backward& b) { return b.gradient; }
ir::Value ofErf(const Backward& b);
/// For any operator that picks. Applied to the positions of the elements, it tells where each gradient
/// belongs.
ir::Value ofPicking(const Backward& b);
/// Takes `gradient` back through a gather of `indices` along the node's axis.
ir::Value throughGather(const Backward& b, const ir::Value& gradient, const ir::Value& indices);
/// Sums of `updates` in a tensor of `shape`, as scatterElements places them.
ir::Value addUp(ir::Builder& builder, const ir::Shape& shape, const ir::Value& indices,
                const ir::Value& updates, int64_t axis);
/// Over the node's axes, which stay.
Term sumOf(const Backward& b, const Term& terms);
/// Exchanges `axis` with the next one.
ir::Value swapped(ir::Builder& builder, const ir::Value& x, int64_t axis);
/// Adds no node if `x` has that shape.
ir::Value reshaped(ir::Builder& builder, const ir::Value& x, const ir::Shape& shape);
ir::Value flattened(ir::Builder& builder, const ir::Value& x);

}  // namespace kiln::ops
