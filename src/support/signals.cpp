#include "support/signals.h"

#include <unistd.h>

#include <atomic>

#include "support/error.h"

namespace kiln {
namespace {

constexpr unsigned kSecondsOfGrace = 1;

constinit std::atomic<int> received = 0;

void endProcess(int /*alarm*/) {
  std::signal(received, SIG_DFL);
  std::raise(received);
}

void requestStop(int number) {
  if (received.exchange(number) != 0) return;
  std::signal(SIGALRM, endProcess);
  alarm(kSecondsOfGrace);
}

void stopIfRequested() {
  if (received != 0) throw Error("interrupted");
}

}  // namespace

StopSignals::StopSignals() : interruptible_(stopIfRequested) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction current{};
    if (sigaction(number, nullptr, &current) != 0 || current.sa_handler != SIG_DFL) continue;
    handled_.push_back(number);
    std::signal(number, requestStop);
  }
}

StopSignals::~StopSignals() {
  for (const int number : handled_) std::signal(number, SIG_DFL);
  if (received != 0) std::raise(received);
}

BlockedSignals::BlockedSignals() {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &saved_);
}

BlockedSignals::~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

void ignoreFileSizeSignal() { std::signal(SIGXFSZ, SIG_IGN); }

}  // namespace kiln
