#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

// What threads need beyond the standard library.

namespace kiln {

bool isMainThread();
/// For debuggers and profilers. At most 15 characters.
void nameThisThread(const char* name);

/// Sleeps if `flag` is 1, until wakeSleeper is called for it, or perhaps less long. Unlike std::atomic's
/// wait, it does not spin first.
void sleepWhileSet(std::atomic<uint32_t>& flag);
void wakeSleeper(std::atomic<uint32_t>& flag);

/// Has every later fork() call these, of which any may be null. It is inline so that they belong to the
/// caller's library, and are forgotten if that is unloaded.
inline void aroundFork(void (*before)(), void (*inParent)(), void (*inChild)()) {
  pthread_atfork(before, inParent, inChild);
}

}  // namespace kiln
