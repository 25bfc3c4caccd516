#include "support/threads.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace kiln {

bool isMainThread() { return syscall(SYS_gettid) == getpid(); }

void nameThisThread(const char* name) { pthread_setname_np(pthread_self(), name); }

void sleepWhileSet(std::atomic<uint32_t>& flag) {
  syscall(SYS_futex, &flag, FUTEX_WAIT_PRIVATE, 1, nullptr, nullptr, 0);
}

void wakeSleeper(std::atomic<uint32_t>& flag) {
  syscall(SYS_futex, &flag, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
}

}  // namespace kiln
