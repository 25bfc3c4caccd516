#include "runtime/lock.h"

#include "support/threads.h"

namespace kiln::runtime {
namespace {

constinit std::mutex forkLock;

[[gnu::constructor]] void holdLockAcrossFork() {
  aroundFork([] { forkLock.lock(); }, [] { forkLock.unlock(); }, [] { forkLock.unlock(); });
}

}  // namespace

std::unique_lock<std::mutex> lockAgainstFork() { return std::unique_lock(forkLock); }

}  // namespace kiln::runtime
