#pragma once

#include <mutex>

namespace kiln::runtime {

/// Guards the runtime's free lists and registry, for a few instructions at a time. There is one such lock,
/// and fork() takes it too, so that a child never inherits it from a thread that no longer exists.
std::unique_lock<std::mutex> lockFreeLists();

}  // namespace kiln::runtime
