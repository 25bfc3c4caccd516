#include "cli/roofline.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cli/report.h"
#include "format/cpu_features.h"
#include "runtime/memory.h"
#include "runtime/thread_pool.h"
#include "support/cpus.h"

namespace kiln::cli {
namespace {

/// Enough independent sums to hide the latency of two pipelines, and few enough for 16 registers.
constexpr int kStrands = 12;
constexpr int64_t kStepsPerTask = 1 << 16;
constexpr int64_t kTasksPerThread = 16;
constexpr int64_t kBytesPerTask = 1 << 20;
constexpr int64_t kFewestBytes = 128 << 20;
constexpr int64_t kMostBytes = 512 << 20;
/// A core needs several streams to keep all the requests in flight that it can.
constexpr int kStreams = 4;
constexpr double kMillisecondsPerProbe = 80;

using Float4 = float __attribute__((vector_size(16)));

template <typename Vector>
[[gnu::always_inline]] inline void multiplyAdd(int64_t tasks) {
  volatile float opaque = 0.5F;
  const Vector half = Vector{} + opaque;
  Vector sums[kStrands];
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (int64_t step = 0; step < tasks * kStepsPerTask; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * half + half;
  }
  for (const Vector& sum : sums) opaque = sum[0];
}

template <typename Vector>
[[gnu::always_inline]] inline void read(const void* memory, int64_t firstTask, int64_t endTask) {
  constexpr int64_t kPerStream = kBytesPerTask / kStreams / sizeof(Vector);
  Vector sums[kStreams] = {};
  for (int64_t task = firstTask; task < endTask; ++task) {
    const Vector* const vectors = static_cast<const Vector*>(memory) + task * kStreams * kPerStream;
    for (int64_t i = 0; i < kPerStream; ++i) {
#pragma GCC unroll 4
      for (int stream = 0; stream < kStreams; ++stream) sums[stream] += vectors[stream * kPerStream + i];
    }
  }
  [[maybe_unused]] volatile float opaque = 0;
  for (const Vector& sum : sums) opaque = sum[0];
}

/// Reads the buffer if there is one, and otherwise computes.
template <typename Vector>
[[gnu::always_inline]] inline int32_t probe(void* const* buffers, int64_t firstTask, int64_t endTask) {
  if (buffers != nullptr) {
    read<Vector>(buffers[0], firstTask, endTask);
  } else {
    multiplyAdd<Vector>(endTask - firstTask);
  }
  return 0;
}

int32_t probe4(void* const* buffers, const int64_t*, int64_t firstTask, int64_t endTask, void*) {
  return probe<Float4>(buffers, firstTask, endTask);
}

#ifdef __x86_64__
using Float8 = float __attribute__((vector_size(32)));
using Float16 = float __attribute__((vector_size(64)));

[[gnu::target("avx2,fma")]] int32_t probe8(void* const* buffers, const int64_t*, int64_t firstTask,
                                           int64_t endTask, void*) {
  return probe<Float8>(buffers, firstTask, endTask);
}

[[gnu::target("avx512f")]] int32_t probe16(void* const* buffers, const int64_t*, int64_t firstTask,
                                           int64_t endTask, void*) {
  return probe<Float16>(buffers, firstTask, endTask);
}
#endif

/// The kernel for the widest vectors, and their lanes.
std::pair<format::KernelFunction, int> widestProbe() {
#ifdef __x86_64__
  if (format::hostHasFeature("avx512f")) return {probe16, 16};
  if (format::hostHasFeature("avx2") && format::hostHasFeature("fma")) return {probe8, 8};
#endif
  return {probe4, 4};
}

/// Pages that were never written are all the same page of zeros, which stays in cache.
int32_t touch(void* const* buffers, const int64_t*, int64_t firstTask, int64_t endTask, void*) {
  std::memset(static_cast<std::byte*>(buffers[0]) + firstTask * kBytesPerTask, 0,
              (endTask - firstTask) * kBytesPerTask);
  return 0;
}

/// The best of several attempts: whatever else the machine does can only slow one down.
double tasksPerSecond(runtime::PoolLease& pool, const runtime::Job& job) {
  double milliseconds = INFINITY;
  const Stopwatch whole;
  for (int attempt = 0; attempt < 3 || whole.milliseconds() < kMillisecondsPerProbe; ++attempt) {
    const Stopwatch stopwatch;
    pool.run(job);
    milliseconds = std::min(milliseconds, stopwatch.milliseconds());
  }
  return 1000 * static_cast<double>(job.tasks) / milliseconds;
}

}  // namespace

Roofline measureRoofline(int threads) {
  const auto [kernel, lanes] = widestProbe();
  const int cpus = availableCpus();
  runtime::PoolLease pool({threads, cpus});
  const double flops =
      tasksPerSecond(pool, {kernel, nullptr, nullptr, std::min(threads, cpus) * kTasksPerThread}) *
      kStepsPerTask * kStrands * lanes * 2;

  const int64_t tasks = std::clamp<int64_t>(4 * cacheBytes(3), kFewestBytes, kMostBytes) / kBytesPerTask;
  const runtime::Memory memory(tasks * kBytesPerTask);
  void* const buffer = memory.data();
  pool.run({touch, &buffer, nullptr, tasks});
  return {flops, tasksPerSecond(pool, {kernel, &buffer, nullptr, tasks}) * kBytesPerTask};
}

}  // namespace kiln::cli
