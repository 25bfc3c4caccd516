#include "driver/parallel.h"

#include <atomic>
#include <future>
#include <vector>

#include "runtime/lock.h"
#include "support/cpus.h"
#include "support/headroom.h"
#include "support/progress.h"

namespace kiln::driver {
namespace {

constexpr auto kTimeBetweenCheckpoints = std::chrono::milliseconds(50);
/// A stack, and the heap that the C library reserves for each thread.
constexpr size_t kBytesPerThread = size_t{256} << 20;

}  // namespace

void forEachInParallel(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::atomic<size_t> done = 0;
  const auto takeTurns = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) {
        work(i);
        advanceStage(++done, count);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  size_t threads = std::min<size_t>(availableCpus(), count);
  while (threads > 0 && !hasHeadroom(threads * kBytesPerThread)) threads /= 2;
  if (threads == 0) {
    takeTurns();
    return;
  }

  // The caller only waits, so that it is always near a checkpoint.
  std::vector<std::future<void>> workers;
  try {
    while (workers.size() < threads) {
      const auto lock = runtime::lockAgainstFork();
      workers.push_back(std::async(std::launch::async | std::launch::deferred, takeTurns));
    }
    for (std::future<void>& worker : workers) {
      while (worker.wait_for(kTimeBetweenCheckpoints) == std::future_status::timeout)
        advanceStage(done, count);
      worker.get();
    }
  } catch (...) {
    next = count;
    throw;
  }
}

}  // namespace kiln::driver
