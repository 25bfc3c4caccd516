#pragma once

#include "support/shared_library.h"

namespace kiln::runtime::backends {

/// A back end's library: the file that the environment's `variable` names, or else the first of `files` that
/// loads. Throws DeviceError.
SharedLibrary openLibrary(const char* title, const char* variable, std::vector<std::string> files);

/// The file as the system finds it, and then in the CUDA toolkit.
std::vector<std::string> inCudaToolkit(const std::string& file);

}  // namespace kiln::runtime::backends
