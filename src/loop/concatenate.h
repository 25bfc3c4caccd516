#pragma once

#include "loop/kernel.h"

namespace kiln::loop {

/// A kernel with the tasks of `first` and then those of `second`, and with both their buffers in that order.
/// They share the scratch memory. Neither may depend on the other, and only the first may have faults.
Kernel concatenate(Kernel first, Kernel second);

}  // namespace kiln::loop
