#pragma once

#include "runtime/cuda/batch.h"

namespace kiln::runtime::cuda {

/// Notes a launch that fails an assertion on the device if the fault word holds a fault. That is the only way
/// in which a replay of the caller's graph can report one, and is how PyTorch's own kernels do.
void addFaultCheck(const Context& context, Batch& batch, Address faultWord);

}  // namespace kiln::runtime::cuda
