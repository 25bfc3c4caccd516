#include "runtime/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <vector>

#include "runtime/lock.h"

namespace kiln::runtime {
namespace {

struct Pool {
  struct Entry {
    Team* team;
    bool leased;
  };
  std::vector<Entry> entries;
  int leasedThreads = 0;
};

/// Never freed, because other threads may still be running models while the process exits.
Pool* pool = nullptr;

[[gnu::constructor]] void forgetPoolInForkedChild() {
  pthread_atfork(nullptr, nullptr, [] { pool = nullptr; });
}

Team* leaseTeam(Parallelism wanted) {
  const auto lock = lockAgainstFork();
  if (pool == nullptr) pool = new Pool;
  if (pool->leasedThreads > 0 && pool->leasedThreads + wanted.threads > wanted.cpus) return nullptr;
  auto entry = std::ranges::find(pool->entries, false, &Pool::Entry::leased);
  if (entry == pool->entries.end()) entry = pool->entries.insert(entry, {new Team, false});
  entry->leased = true;
  pool->leasedThreads += wanted.threads;
  return entry->team;
}

}  // namespace

PoolLease::PoolLease(Parallelism parallelism) : parallelism_(parallelism) { tryAcquire(); }

void PoolLease::tryAcquire() {
  if (team_ != nullptr || parallelism_.threads == 1) return;
  team_ = leaseTeam(parallelism_);
  try {
    if (team_ != nullptr) team_->gather(parallelism_.threads, parallelism_.cpus);
  } catch (...) {
    release();
    throw;
  }
}

void PoolLease::release() {
  if (team_ == nullptr) return;
  const auto lock = lockAgainstFork();
  std::ranges::find(pool->entries, team_, &Pool::Entry::team)->leased = false;
  pool->leasedThreads -= parallelism_.threads;
  team_ = nullptr;
}

int32_t PoolLease::run(const Job& job) {
  if (job.tasks <= 0) return 0;
  if (job.tasks > 1) {
    tryAcquire();
    if (team_ != nullptr) return team_->run(job);
  }
  return job.kernel(job.buffers, job.sizes, 0, job.tasks, job.scratch);
}

}  // namespace kiln::runtime
