#include "runtime/team.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <thread>

#include "runtime/float_environment.h"
#include "runtime/lock.h"
#include "support/cpus.h"
#include "support/signals.h"
#include "support/threads.h"

namespace kiln::runtime {
namespace {

using Clock = std::chrono::steady_clock;

/// Sets how evenly a job can end: the last chunk is this fraction of a member's range.
constexpr int64_t kUnitsPerMember = 64;
/// With fewer grains for each member, an uneven share of them would leave members idle for long.
constexpr int64_t kGrainsToGoRound = 4;
/// Every cut of a grain costs time, so then there are only this many units for each member.
constexpr int64_t kCutUnitsPerMember = 2;
/// Waking a thread takes a system call, so each that wakes passes it on to this many.
constexpr int kWakingFanOut = 4;
/// Workers steal from this many neighbours only, which bounds the traffic on a large machine.
constexpr int kNeighbours = 8;
constexpr auto kSpinTime = std::chrono::milliseconds(1);
constexpr int kSpinsPerLookAtClock = 64;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

template <typename Condition>
bool spinBriefly(const Condition& isMet) {
  for (int spin = 0; spin < kSpinsPerLookAtClock; ++spin) {
    if (isMet()) return true;
    relax();
  }
  return false;
}

/// Spins for up to kSpinTime, and returns whether the condition was met.
template <typename Condition, typename Crowded>
bool spin(const Condition& isMet, const Crowded& othersNeedThisCpu) {
  if (spinBriefly(isMet)) return true;
  const Clock::time_point deadline = Clock::now() + kSpinTime;
  while (Clock::now() < deadline) {
    if (othersNeedThisCpu()) std::this_thread::yield();
    if (spinBriefly(isMet)) return true;
  }
  return false;
}

/// Where part `index` starts when `total` is cut into `parts` that differ by at most one.
int64_t startOfPart(int64_t total, int64_t parts, int64_t index) {
  return total / parts * index + total % parts * index / parts;
}

}  // namespace

Team::Team() : members_(std::make_unique<Member[]>(kMaxThreads)) {}

void Team::gather(int threads, int cpus) {
  wanted_.store(threads, std::memory_order_relaxed);
  oversubscribed_.store(threads > cpus, std::memory_order_relaxed);
  while (started_ < threads && startWorker(started_)) ++started_;
  threads_ = std::min(threads, started_);
  wakeWorkers(threads_);
}

bool Team::startWorker(int self) {
  const BlockedSignals blocked;
  try {
    const auto lock = lockAgainstFork();
    std::thread(&Team::serve, this, self).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

void Team::wakeWorkers(int members) {
  if (const int cpu = currentCpu(); cpu != leaderCpu_.load(std::memory_order_relaxed)) leaderCpu_ = cpu;
  // From the last, so that a sleeping parent is seen before it is woken.
  for (int worker = members - 1; worker > 0; --worker) {
    if (members_[(worker - 1) / kWakingFanOut].asleep == 0) wake(worker);
  }
}

void Team::wake(int worker) {
  std::atomic<uint32_t>& asleep = members_[worker].asleep;
  if (asleep == 0) return;
  asleep = 0;
  wakeSleeper(asleep);
}

int32_t Team::run(const Job& job) {
  const auto members = static_cast<int>(std::min<int64_t>(threads_, job.tasks));
  const int64_t grains = job.tasks / job.grain;
  const bool keepsGrains = job.tasks % job.grain == 0 &&
                           (job.grain == 1 || grains % members == 0 || grains >= kGrainsToGoRound * members);
  const auto units = static_cast<uint32_t>(keepsGrains ? std::min(grains, members * kUnitsPerMember)
                                                       : std::min(job.tasks, members * kCutUnitsPerMember));
  alignment_ = keepsGrains ? job.grain : 1;
  job_ = job;
  units_ = units;
  // Ours comes last, or a worker still looking for leftovers would take from it before seeing its own.
  // That store is also the fence that keeps us from missing a worker that is just falling asleep.
  for (int member = members - 1; member >= 0; --member) {
    const Range range{static_cast<uint64_t>(startOfPart(units, members, member)),
                      static_cast<uint64_t>(startOfPart(units, members, member + 1)),
                      static_cast<uint64_t>(members)};
    members_[member].range.store(range, member == 0 ? std::memory_order_seq_cst : std::memory_order_release);
  }
  wakeWorkers(members);

  uint32_t done = runOwnRange(0);
  for (int victim = 1; victim < members; ++victim) {
    while (const uint32_t stolen = runChunk(0, victim)) done += stolen;
  }
  awaitUnits(units - done);
  return fault_.load(std::memory_order_relaxed) == 0 ? 0 : fault_.exchange(0);
}

void Team::awaitUnits(uint32_t count) {
  unitsAwaited_ += count;
  const auto allDone = [&] {
    uint32_t done = 0;
    for (int first = 0; first < started_; first += kWorkersPerCounter)
      done += counters_[first / kWorkersPerCounter].unitsDone.load(std::memory_order_acquire);
    return done == unitsAwaited_;
  };
  if (spin(allDone, [&] { return oversubscribed_.load(std::memory_order_relaxed); })) return;
  while (!spinBriefly(allDone)) std::this_thread::yield();
}

void Team::serve(int self) {
  nameThisThread("kiln-worker");
  const DefaultFloatEnvironment floats;
  const auto report = [&](uint32_t units) {
    if (units > 0) counters_[self / kWorkersPerCounter].unitsDone.fetch_add(units, std::memory_order_release);
    return units > 0;
  };
  for (;;) {
    awaitWork(self);
    __builtin_prefetch(&job_);
    report(runOwnRange(self));
    const int members = static_cast<int>(members_[self].range.load(std::memory_order_relaxed).members);
    for (int step = 1; step < std::min(members, kNeighbours + 1); ++step) {
      while (!hasWork(self) && report(runChunk(self, (self + step) % members))) continue;
    }
  }
}

void Team::awaitWork(int self) {
  const auto othersNeedThisCpu = [&] {
    return oversubscribed_.load(std::memory_order_relaxed) ||
           currentCpu() == leaderCpu_.load(std::memory_order_relaxed);
  };
  std::atomic<uint32_t>& asleep = members_[self].asleep;
  while (!spin([&] { return hasWork(self); }, othersNeedThisCpu)) {
    asleep = 1;
    if (!hasWork(self)) sleepWhileSet(asleep);
    asleep = 0;
    const int end = std::min((self + 1) * kWakingFanOut + 1, wanted_.load(std::memory_order_relaxed));
    for (int child = self * kWakingFanOut + 1; child < end; ++child) wake(child);
  }
}

bool Team::hasWork(int member) const {
  const Range range = members_[member].range;
  return range.begin < range.end;
}

uint32_t Team::runOwnRange(int self) {
  uint32_t done = 0;
  while (const uint32_t units = runChunk(self, self)) done += units;
  return done;
}

/// Claims and runs half of what is left of `owner`'s range, and returns how many units that was.
uint32_t Team::runChunk(int self, int owner) {
  std::atomic<Range>& shared = members_[owner].range;
  Range before = shared.load(std::memory_order_relaxed);
  Range after;
  uint32_t count = 0;
  do {
    if (before.begin == before.end || self >= static_cast<int>(before.members)) return 0;
    count = (before.end - before.begin + 1) / 2;
    after = before;
    if (self == owner) {
      after.begin += count;
    } else {
      after.end -= count;
    }
  } while (
      !shared.compare_exchange_weak(before, after, std::memory_order_acquire, std::memory_order_relaxed));

  const int64_t first = self == owner ? before.begin : after.end;
  const auto startOf = [&](int64_t unit) {
    return startOfPart(job_.tasks / alignment_, units_, unit) * alignment_;
  };
  const int32_t fault = job_.kernel(job_.buffers, job_.sizes, startOf(first), startOf(first + count),
                                    job_.scratch + self * job_.scratchStride);
  if (fault != 0) fault_.store(fault, std::memory_order_relaxed);
  return count;
}

}  // namespace kiln::runtime
