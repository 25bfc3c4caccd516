#pragma once

#include <string>

namespace kiln::driver {

/// The linker's hashes of the compiler's library and the runtime's. Builds that have the same compile alike.
std::string buildId();

/// The release and build of the NVRTC that compiles for a target. Empty unless that is CUDA.
std::string nvrtcId(const std::string& target);

}  // namespace kiln::driver
