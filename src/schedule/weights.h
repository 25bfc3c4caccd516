#pragma once

#include <functional>
#include <span>

#include "support/tensor.h"

namespace kiln::schedule {

/// A constant in the form that a kernel reads. It is only a view until the artifact is written.
struct Weights {
  Tensor source;
  /// 0 to store the source in row-major order. Otherwise the source is [batch..., depth..., columns], and
  /// each batch is stored as panels [depth..., panelWidth], the last one padded to a multiple of `lanes`.
  int64_t panelWidth = 0;
  int64_t lanes = 1;
  size_t batchRank = 0;

  int64_t byteCount() const;
  /// Hands over the stored bytes in order, a piece at a time.
  void write(const std::function<void(std::span<const std::byte>)>& sink) const;
};

}  // namespace kiln::schedule
