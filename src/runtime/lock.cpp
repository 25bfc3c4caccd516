#include "runtime/lock.h"

#include <pthread.h>

namespace kiln::runtime {
namespace {

constinit std::mutex forkLock;

[[gnu::constructor]] void holdLockAcrossFork() {
  pthread_atfork([] { forkLock.lock(); }, [] { forkLock.unlock(); }, [] { forkLock.unlock(); });
}

}  // namespace

std::unique_lock<std::mutex> lockAgainstFork() { return std::unique_lock(forkLock); }

}  // namespace kiln::runtime
