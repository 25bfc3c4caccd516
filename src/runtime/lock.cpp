#include "runtime/lock.h"

#include <pthread.h>

namespace kiln::runtime {
namespace {

constinit std::mutex freeLists;

[[gnu::constructor]] void holdLockAcrossFork() {
  pthread_atfork([] { freeLists.lock(); }, [] { freeLists.unlock(); }, [] { freeLists.unlock(); });
}

}  // namespace

std::unique_lock<std::mutex> lockFreeLists() { return std::unique_lock(freeLists); }

}  // namespace kiln::runtime
