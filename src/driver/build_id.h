#pragma once

#include <string>

namespace kiln::driver {

/// The linker's hashes of the compiler's library and the runtime's. Builds that have the same compile alike.
std::string buildId();

}  // namespace kiln::driver
