#pragma once

#include <cstdint>

#include "runtime/team.h"

namespace kiln::runtime {

struct Parallelism {
  /// The threads that one run uses, counting the caller.
  int threads = 1;
  /// The CPUs that all runs share.
  int cpus = 1;
};

/// One run's use of the thread pool that all models share.
///
/// Runs get a team each while their threads fit the CPUs. A run that finds no room computes on its own
/// thread and asks again at each launch, so no run ever waits for another. A forked child gets a new pool.
class PoolLease {
 public:
  /// Wakes the workers, so that they are spinning by the first launch.
  explicit PoolLease(Parallelism parallelism);
  PoolLease(const PoolLease&) = delete;
  PoolLease& operator=(const PoolLease&) = delete;
  ~PoolLease() { release(); }

  /// Runs all tasks, and returns 0 or the fault that a kernel returned.
  int32_t run(const Job& job);

 private:
  void tryAcquire();
  void release();

  Parallelism parallelism_;
  Team* team_ = nullptr;
};

}  // namespace kiln::runtime
