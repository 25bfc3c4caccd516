#pragma once

#include "ir/module.h"

namespace kiln::passes {

/// Has a float32 matrix product read 16-bit factors as they are, where both were only widened for it. The
/// result is the same, and tensor cores or a CPU's narrow units can compute it.
ir::Module narrowFactors(const ir::Module& module);

}  // namespace kiln::passes
