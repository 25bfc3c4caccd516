#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "mock.h"
#include "runtime/cuda/driver.h"

// What the files of the mock driver share.

namespace kiln::test::mock {

using namespace runtime::cuda;

constexpr Result kInvalidValue = 1;
constexpr Result kNotInitialised = 3;
constexpr Result kInvalidImage = 200;
constexpr Result kInvalidContext = 201;
constexpr Result kNoBinaryForGpu = 209;
constexpr Result kUnsupportedPtxVersion = 222;
constexpr Result kInvalidHandle = 400;
constexpr Result kIllegalState = 401;
constexpr Result kNotReady = 600;
constexpr Result kAssertion = 710;
constexpr Result kUnsupportedInCapture = 900;
constexpr Result kCaptureInvalidated = 901;
constexpr Result kCaptureMerge = 902;
constexpr Result kCaptureUnmatched = 903;
constexpr Result kCaptureUnjoined = 904;
constexpr Result kCaptureIsolation = 905;
constexpr Result kCapturedEvent = 907;
constexpr Result kCaptureWrongThread = 908;

constexpr int kGlobalMode = 0;
constexpr int kMostSharedBytes = 227 * 1024;

struct Module;

struct Entry {
  std::string name;
  const Module* module;
  unsigned sharedBytes = 48 * 1024;
};

struct Module {
  Handle context;
  bool isLoaded = true;
  std::deque<Entry> entries;
};

/// A launch, or else other work.
struct Node {
  const Entry* entry = nullptr;
  unsigned blocks = 0;
  bool overlaps = false;
  std::vector<int64_t> words;
  std::function<void()> work;
  size_t dependencies = 0;
};

/// Its nodes are in an order in which they may run.
struct Graph {
  std::deque<Node> nodes;
  std::vector<std::shared_ptr<void>> userObjects;
};

struct Stream;

struct Capture {
  uint64_t identity;
  int mode;
  std::thread::id thread;
  Stream* origin;
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();
  bool isValid = true;
  /// The streams with work that the origin has not waited for.
  std::set<Stream*> unjoined;
};

struct Stream {
  Handle context;
  bool isBlocking;
  bool isLegacy = false;
  std::deque<std::function<void()>> pending;
  /// How much work it has been given, and how much of that has begun.
  uint64_t given = 0;
  uint64_t begun = 0;
  uint64_t captured = 0;
  std::shared_ptr<Capture> capture;
};

struct World {
  std::recursive_mutex mutex;
  bool isInitialised = false;
  std::map<Address, size_t> allocations;
  /// Freed memory, which is kept so that its address stays invalid.
  std::vector<void*> freed;
  std::deque<Module> modules;
  std::deque<Stream> streams;
  std::map<std::pair<Handle, Handle>, Stream*> adopted;
  std::map<Handle, Stream*> created;
  std::set<std::shared_ptr<Capture>> captures;
};
World& world();

struct Thread {
  std::vector<Handle> contexts;
  int captureMode = kGlobalMode;
  bool isInCallback = false;
};
Thread& thisThread();
inline Handle currentContext() { return thisThread().contexts.back(); }

/// For what the real driver would not report, but crash or go wrong on.
[[noreturn]] void misuse(const char* what);

/// Thrown within a call, which returns it.
struct Refusal {
  Result result;
};
inline void require(bool holds, Result result) {
  if (!holds) throw Refusal{result};
}

/// Counts a call that needs a context, and does it.
Result call(const char* name, const std::function<void()>& action);
/// The same for one that is "potentially unsafe" during a capture. The manuals have no list of those, so it
/// is any that allocates, frees or waits.
Result unsafeCall(const char* name, const std::function<void()>& action);

/// Device memory that must still be allocated.
template <typename Item = std::byte>
Item* at(int64_t address, size_t bytes = sizeof(Item)) {
  checkMockMemory(reinterpret_cast<void*>(address), bytes);
  return reinterpret_cast<Item*>(address);
}

/// Refuses a launch that is beyond the limits.
Node nodeOf(const KernelNode& launch);
void run(const Node& node);

/// For work or a wait. It refuses one of another context, and the legacy stream while that is unusable.
Stream& streamFor(Handle handle);
/// Into the stream's work, or into its capture.
void enqueue(Handle stream, const Node& node);
/// All the streams of the current context.
void drainAll();

template <typename Object>
void create(Handle* handle, Object object) {
  ++mockCuda().liveObjects;
  *handle = new Object(std::move(object));
}

template <typename Object>
void destroy(Handle handle) {
  --mockCuda().liveObjects;
  delete static_cast<Object*>(handle);
}

}  // namespace kiln::test::mock
