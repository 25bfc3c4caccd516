#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "format/kernel_abi.h"

namespace kiln::runtime {

constexpr int kMaxThreads = 1024;

/// One launch of a kernel.
struct Job {
  format::KernelFunction kernel = nullptr;
  void* const* buffers = nullptr;
  const int64_t* sizes = nullptr;
  int64_t tasks = 0;
  /// Thread i uses the memory at scratch + i * scratchStride.
  std::byte* scratch = nullptr;
  int64_t scratchStride = 0;
  /// Each run of this many tasks is best done in one call.
  int64_t grain = 1;
};

/// Worker threads that help one caller at a time, the leader, who counts as member 0.
///
/// A job is cut into units: whole grains, unless those are too few to go round. Each member is dealt one
/// contiguous range of them, so that from launch to launch it meets the data that it wrote. It claims its
/// range from the front, half of what is left at a time, and then steals from the back of other ranges. The
/// leader waits only for units that were claimed, so a worker that is asleep or descheduled delays nothing
/// that it has not started.
///
/// The workers never exit, so a team is never destroyed.
class Team {
 public:
  Team();
  ~Team() = delete;

  /// Gets `threads` members spinning. `cpus` is how many can run at once.
  /// Where no more threads can be started, as under a container's limit, those that there are do the work.
  void gather(int threads, int cpus);

  /// Runs all tasks, and returns 0 or the fault that a kernel returned.
  int32_t run(const Job& job);

 private:
  /// Two cache lines, because processors fetch them in pairs.
  static constexpr size_t kApart = 128;

  /// The units of one member that nobody has claimed. It says all that a claim depends on, so a
  /// compare-and-swap that succeeds is valid however many jobs have passed since the value was read.
  struct alignas(8) Range {
    uint64_t begin : 20 = 0;
    uint64_t end : 20 = 0;
    /// How many members take part in the job.
    uint64_t members : 24 = 0;
  };
  static_assert(sizeof(Range) == 8 && std::atomic<Range>::is_always_lock_free);

  struct Member {
    alignas(kApart) std::atomic<Range> range;
    alignas(kApart) std::atomic<uint32_t> asleep = 0;
  };

  /// The units that some workers have done. It counts up for ever, so that the leader need not write it.
  struct Counter {
    alignas(kApart) std::atomic<uint32_t> unitsDone = 0;
  };
  /// Additions to one counter take turns, and each waits for the line to cross the machine.
  static constexpr int kWorkersPerCounter = 8;

  bool startWorker(int self);
  void wake(int worker);
  void wakeWorkers(int members);
  [[noreturn]] void serve(int self);
  void awaitWork(int self);
  void awaitUnits(uint32_t count);
  bool hasWork(int member) const;
  uint32_t runOwnRange(int self);
  uint32_t runChunk(int self, int owner);

  /// Written by the leader for each job, and read by whoever has claimed a unit of it.
  alignas(kApart) Job job_;
  uint32_t units_ = 0;
  /// Units start at multiples of this many tasks.
  int64_t alignment_ = 1;

  std::array<Counter, kMaxThreads / kWorkersPerCounter> counters_;

  /// Rarely written.
  alignas(kApart) std::unique_ptr<Member[]> members_;
  std::atomic<int32_t> fault_ = 0;
  std::atomic<bool> oversubscribed_ = false;
  std::atomic<int> leaderCpu_ = -1;
  std::atomic<int> wanted_ = 1;

  /// The leader's own.
  alignas(kApart) int started_ = 1;
  int threads_ = 1;
  uint32_t unitsAwaited_ = 0;
};

}  // namespace kiln::runtime
