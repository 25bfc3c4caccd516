#pragma once

#include "kiln/backend.h"

namespace kiln::runtime::backends {

/// They only load and run regions. The compiler adds `passes`, `claims` and `compile`.
extern const kiln_backend kBlas, kCublas, kCudnn;

}  // namespace kiln::runtime::backends
