#pragma once

#include <mutex>

namespace kiln::runtime {

/// Guards the runtime's free lists and registry, briefly. There is one such lock, and fork() takes it too, so
/// that a child never inherits it from a thread that no longer exists. Threads are started under it as well:
/// a child that is forked while glibc recycles a stack frees the same memory again.
std::unique_lock<std::mutex> lockAgainstFork();

}  // namespace kiln::runtime
