// The mock driver's devices and contexts, and the rules for every call.

#include "world.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

kiln::test::MockCuda& kiln::test::mockCuda() {
  static auto& state = *[] {
    auto* initial = new MockCuda;
    if (const char* version = std::getenv("MOCK_CUDA_VERSION")) initial->version = std::stoi(version);
    if (const char* card = std::getenv("MOCK_CUDA_CARD")) initial->computeCapability = std::stoi(card);
    return initial;
  }();
  return state;
}

namespace kiln::test::mock {
namespace {

/// For a call that needs no context.
template <typename Value>
Result answer(Value* place, Value value) {
  const std::lock_guard lock(world().mutex);
  if (!world().isInitialised) return kNotInitialised;
  *place = value;
  return kSuccess;
}

bool forbidsUnsafeCalls(const Capture& capture) {
  const int mode = thisThread().captureMode;
  if (mode == kRelaxedCaptureMode || capture.mode == kRelaxedCaptureMode) return false;
  return capture.thread == std::this_thread::get_id() || (mode == kGlobalMode && capture.mode == kGlobalMode);
}

void invalidateCaptures(const std::function<bool(const Capture&)>& conflicts) {
  bool any = false;
  for (const auto& capture : world().captures) {
    if (!conflicts(*capture)) continue;
    capture->isValid = false;
    any = true;
  }
  require(!any, kUnsupportedInCapture);
}

}  // namespace

World& world() {
  static auto& state = *new World;
  return state;
}

/// It outlasts the thread's other variables, and the destructors that run at exit.
Thread& thisThread() {
  static auto& all = *new std::deque<Thread>;
  thread_local Thread* const kOwn = [] {
    const std::lock_guard lock(world().mutex);
    return &all.emplace_back();
  }();
  return *kOwn;
}

void misuse(const char* what) {
  std::fprintf(stderr, "mock CUDA: %s\n", what);
  std::abort();
}

Result call(const char* name, const std::function<void()>& action) {
  const std::lock_guard lock(world().mutex);
  if (thisThread().isInCallback) misuse("a callback calls the driver");
  ++mockCuda().calls[name];
  if (thisThread().contexts.empty()) return kInvalidContext;
  try {
    action();
  } catch (const Refusal& refusal) {
    return refusal.result;
  }
  return mockCuda().stickyError;
}

Result unsafeCall(const char* name, const std::function<void()>& action) {
  return call(name, [&] {
    invalidateCaptures(forbidsUnsafeCalls);
    action();
  });
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Result cuInit(unsigned) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && *visible == '\0') return kNoDevice;
  const std::lock_guard lock(world().mutex);
  world().isInitialised = true;
  return kSuccess;
}
Result cuDriverGetVersion(int* version) { return *version = mockCuda().version, kSuccess; }
Result cuGetErrorString(Result, const char** text) { return *text = "the mock refuses", kSuccess; }
Result cuDeviceGetCount(int* count) { return answer(count, 2); }
Result cuDeviceGet(int* device, int index) { return answer(device, index); }
Result cuDeviceGetName(char* name, int room, int) {
  return std::snprintf(name, room, "Mock") > 0 ? kSuccess : kInvalidValue;
}

Result cuDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case kComputeCapabilityMajor: return answer(value, mockCuda().computeCapability / 10);
    case kComputeCapabilityMinor: return answer(value, mockCuda().computeCapability % 10);
    case kMostSharedMemory: return answer(value, kMostSharedBytes);
    default: return answer(value, 1000);
  }
}

Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return answer(context, reinterpret_cast<Handle>(uintptr_t{100} + device));
}
Result cuCtxGetCurrent(Handle* context) {
  return answer(context, thisThread().contexts.empty() ? nullptr : currentContext());
}

Result cuCtxPushCurrent_v2(Handle context) {
  if (thisThread().isInCallback) misuse("a callback calls the driver");
  thisThread().contexts.push_back(context);
  return kSuccess;
}

Result cuCtxPopCurrent_v2(Handle* context) {
  if (thisThread().contexts.empty()) return kInvalidContext;
  *context = currentContext();
  thisThread().contexts.pop_back();
  return kSuccess;
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, thisThread().captureMode);
  return kSuccess;
}

/// No mode allows it during a capture.
Result cuCtxSynchronize() {
  return call(__func__, [] {
    invalidateCaptures([](const Capture& capture) { return capture.origin->context == currentContext(); });
    drainAll();
  });
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace kiln::test::mock
