#pragma once

#include "support/shared_library.h"

namespace kiln::runtime {

/// Opens a GPU driver's library, or throws a DeviceError that starts with `missing`.
SharedLibrary openDriver(const char* file, const char* missing);

/// Drivers do not survive fork(), and some hang. This holds in a child of a process that has opened one.
bool isForkedFromGpuUser();
/// Throws DeviceError there.
void refuseAfterFork();

}  // namespace kiln::runtime
