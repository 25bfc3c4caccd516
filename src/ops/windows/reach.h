#pragma once

#include "ops/windows/window.h"

// A window's sweep seen from the other side: which placements of it cover an element, and with which tap.

namespace kiln::ops {

/// Each list but `inside` covers the spatial axes.
struct Reach {
  /// The indices that count those placements. There are about taps / stride along an axis.
  sym::Exprs terms;
  sym::Exprs taps;
  sym::Exprs positions;
  /// The conditions for the position and the tap to exist.
  sym::Exprs inside;
};

/// For the element at `places`, of a window that has `counts` positions.
Reach reachOf(const Window& window, std::span<const sym::Expr> places, std::span<const sym::Expr> counts,
              std::span<const sym::Expr> kernel);

}  // namespace kiln::ops
