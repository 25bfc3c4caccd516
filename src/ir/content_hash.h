#pragma once

#include "support/tensor.h"

namespace kiln::ir {

/// A hash of the elements' bytes in row-major order, whatever the strides.
uint64_t contentHash(const Tensor& tensor);

}  // namespace kiln::ir
