#pragma once

#include "ir/builder.h"
#include "ops/windows/window.h"

// Pooling of data [batch, channels, spatial...] of any spatial rank.

namespace kiln::ops {

struct Pooling {
  ir::Integers kernel;
  Window window;
  /// Adds a last window that overhangs the padding, if it starts inside the input or the padding before it.
  bool ceilMode = false;
};

/// Padding never wins the maximum, and adds nothing to the sum.
extern const ir::Op kMaxPool, kSumPool;
ir::Value maxPool(ir::Builder& builder, const ir::Value& x, const Pooling& pooling);
ir::Value sumPool(ir::Builder& builder, const ir::Value& x, const Pooling& pooling);

/// Divides by the number of taps inside the input, or with `countPadding` inside the padded input.
extern const ir::Op kAvgPool;
ir::Value avgPool(ir::Builder& builder, const ir::Value& x, const Pooling& pooling, bool countPadding);

/// For each of the `maxima` that maxPool gave, the first i64 row-major position in all of `x` that holds it.
extern const ir::Op kMaxPoolIndices;
ir::Value maxPoolIndices(ir::Builder& builder, const ir::Value& x, const ir::Value& maxima,
                         const Pooling& pooling);

}  // namespace kiln::ops
