#pragma once

#include "support/shared_library.h"

namespace kiln::runtime::backends {

/// A back end's library: the file that the environment's `variable` names, or else the first of `files` that
/// loads. Throws DeviceError.
SharedLibrary openLibrary(const char* title, const char* variable, std::vector<std::string> files);

/// The file among Python's packages, as the system finds it, and in the CUDA toolkit. PyTorch's copy comes
/// first, since a PyTorch that is imported later would have to work with the one that is open.
std::vector<std::string> inCudaToolkit(const std::string& file);

}  // namespace kiln::runtime::backends
