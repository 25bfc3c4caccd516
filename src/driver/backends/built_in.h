#pragma once

#include "kiln/backend.h"

namespace kiln::driver::backends {

/// For a back end of the runtime library, a copy that can also claim and compile. Any other is returned.
const kiln_backend& withCompilingHalf(const kiln_backend& backend);

}  // namespace kiln::driver::backends
