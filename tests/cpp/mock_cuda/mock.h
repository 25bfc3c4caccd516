#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

// A stand-in for libcuda.so.1 with two devices, whose memory is the host's. It allows no more than NVIDIA's
// manuals promise, and where they leave the driver a choice it takes the worst:
//
// - A stream's work is put off until something waits for it, and the host's memory is read only then. So a
//   missing wait gives a wrong result, and touching what has been freed or unloaded aborts.
// - New memory holds junk, and an address is never handed out twice.
// - A call that a capture forbids, in its mode and the calling thread's, fails and invalidates the capture.
// - The legacy stream waits for blocking streams, and they for it.
// - Calls need a current context, and streams, events and kernels belong to one.
// - Code is refused for its version or its architecture, and a launch for its size.
//
// A stream's handle below 4096 that it has not made itself stands for a non-blocking stream of the caller's.
//
// It runs the runtime's own kernels and those of tests/cpp/gpu. Any other copies as many bytes as the
// environment variable MOCK_CUDA_COPIES says, if that is set, from its first buffer to its second. "all" is
// as many as both allocations have. MOCK_CUDA_VERSION and MOCK_CUDA_CARD give the first two fields below.
// MOCK_CUDA_TAKES_ANY_NVRTC lets an old driver be tested on a machine that has only a newer NVRTC.

namespace kiln::test {

struct MockLaunch {
  std::string kernel;
  unsigned blocks;
  bool overlaps;
  void* stream;
};

struct MockCuda {
  /// As cuDriverGetVersion gives it.
  int version = 13990;
  int computeCapability = 90;
  int64_t memoryBytes = int64_t{1} << 32;
  bool refusesCubins = false;
  /// Once a kernel has failed, every call returns this.
  int stickyError = 0;

  std::map<std::string, int> calls;
  /// Those of graphs too.
  std::vector<MockLaunch> launches;
  /// Those that were loaded.
  std::vector<std::string> images;
  int64_t usedBytes = 0;
  /// Modules, streams, events, graphs and user objects.
  int liveObjects = 0;
};

MockCuda& mockCuda();

/// Puts work on a stream as a library's kernel would, and gives the driver's result. Needs a context.
int enqueueOnMock(void* stream, std::function<void()> work);
/// Aborts unless that is allocated device memory.
void checkMockMemory(const void* address, size_t bytes);

}  // namespace kiln::test
