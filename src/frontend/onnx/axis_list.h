#pragma once

#include "frontend/onnx/context.h"

namespace kiln::frontend::onnx {

/// An operand that lists distinct axes, which may be known only at run time. Whatever is asked of a
/// constant list is a constant too.
class AxisList {
 public:
  /// A null operand lists the first `fallbackCount` axes.
  AxisList(const Context& context, const ir::Value& operand, int64_t rank, int64_t fallbackCount = 0);

  size_t size() const { return axes_.size(); }
  /// In [0, rank).
  std::optional<ir::Integers> constants() const;
  /// 1 if the axis is listed, else 0.
  sym::Expr lists(int64_t axis) const;
  /// For each axis, the entry of `values` that goes with it if it is listed, else its entry of `defaults`.
  sym::Exprs spread(const sym::Exprs& values, sym::Exprs defaults) const;
  /// The shape without the listed axes.
  ir::Shape removeFrom(const ir::Shape& shape) const;
  /// The shape with a 1 at each listed axis.
  ir::Shape insertInto(const ir::Shape& shape) const;

 private:
  /// 1 if `axis` is the unlisted axis at this position among the unlisted ones.
  sym::Expr isUnlisted(int64_t axis, int64_t position) const;
  sym::Expr named(const sym::Expr& size) const;

  const Context& context_;
  int64_t rank_;
  sym::Exprs axes_;
};

}  // namespace kiln::frontend::onnx
