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

extern const ir::Op kMaxPool, kSumPool, kAvgPool, kMaxPoolIndices;

ir::Value maxPool(ir::Builder& builder, const ir::Value& x, const Pooling& pooling);
ir::Value sumPool(ir::Builder& builder, const ir::Value& x, const Pooling& pooling);
ir::Value avgPool(ir::Builder& builder, const ir::Value& x, const Pooling& pooling, bool countPadding);
ir::Value maxPoolIndices(ir::Builder& builder, const ir::Value& x, const ir::Value& maxima,
                         const Pooling& pooling);

}  // namespace kiln::ops
