#pragma once

#include <optional>

#include "ir/op.h"

// The reductions that have schedules of their own, recognised by the way they index and not by operator.

namespace kiln::schedule {

/// A factor of a reduced term: a load, perhaps widened, that counts as `fill` where a guard is negative.
struct Factor {
  ir::Scalar whole;
  ir::Scalar load;
  sym::Exprs guards;
  ir::Scalar fill;
};

std::optional<Factor> matchFactor(const ir::Scalar& whole);

/// Whether the factor's guards say just that its indices are inside its tensor.
bool guardsAreBounds(const Factor& factor);

/// A sum of products in which each element of `left` serves many columns: matrix products and convolutions.
struct Contraction {
  Factor left;
  Factor right;
  /// The output axes that both factors use, that `right` does not, and the one that only `right` does.
  sym::Exprs batch;
  sym::Exprs rows;
  sym::Expr column;
  sym::Exprs depth;
  /// A grouped convolution's channel, in terms of a batch axis and the column. The factors already use those.
  sym::Substitution split;
};

/// A small window that slides over each channel, or each group of them: depthwise convolution and pooling.
struct Window {
  Factor data;
  sym::Expr channel;
};

/// `reduction` is a Reduce over some of `axes`' values.
std::optional<Contraction> matchContraction(const sym::Exprs& axes, const ir::Scalar& reduction);
std::optional<Window> matchWindow(const sym::Exprs& axes, const ir::Scalar& reduction);

/// The expression's only Reduce, if it has exactly one.
ir::Scalar soleReduction(const ir::Scalar& body);

/// Every load of the tensor in the body.
std::vector<ir::Scalar> loadsOf(const ir::Scalar& body, const ir::Value& tensor);

/// If the compute is an anchor, the position of the axis that its schedule vectorises.
std::optional<size_t> anchorVectorAxis(const ir::Compute& compute);

bool usesAxis(std::span<const sym::Expr> indices, const sym::Expr& axis);

}  // namespace kiln::schedule
