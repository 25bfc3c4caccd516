#include "runtime/cuda/context.h"

#include <algorithm>
#include <array>

#include "format/kernel_abi.h"
#include "support/error.h"

namespace kiln::runtime::cuda {
namespace {

DeviceFacts describe(int index, int device) {
  std::array<char, 256> name{};
  driver().deviceGetName(name.data(), name.size() - 1, device);
  const auto number = [&](int attribute) {
    int value = 0;
    return driver().deviceGetAttribute.unchecked(&value, attribute, device) == kSuccess ? 1.0 * value : 0.0;
  };
  const double lanes = computeCapabilityOf(device) <= 80 ? 64 : 128;
  // Clock rates are in kilohertz, a multiply-add counts as two, and memory transfers twice in a cycle.
  return {DeviceKind::Cuda, index, name.data(),
          2e3 * number(kClockRate) * number(kMultiprocessorCount) * lanes,
          2e3 * number(kMemoryClockRate) * number(kMemoryBusWidth) / 8};
}

}  // namespace

Context::Scope::Scope(const Context& context) {
  refuseAfterFork();
  Handle current = nullptr;
  driver().ctxGetCurrent(&current);
  pushed_ = current != context.handle_;
  if (pushed_) driver().ctxPushCurrent(context.handle_);
  driver().threadExchangeCaptureMode.unchecked(&captureMode_);
}

Context::Scope::~Scope() {
  if (captureMode_ != kRelaxedCaptureMode) driver().threadExchangeCaptureMode.unchecked(&captureMode_);
  Handle popped = nullptr;
  if (pushed_) driver().ctxPopCurrent.unchecked(&popped);
}

template <typename Destroy>
auto Context::deleter(Destroy destroy) const {
  return [this, destroy](void* object) {
    try {
      const Scope scope(*this);
      destroy(object);
    } catch (const DeviceError&) {
      return;  // The driver has shut down or failed for good, or this process is a fork.
    }
  };
}

const Context& Context::of(int index) {
  refuseAfterFork();
  static std::mutex mutex;
  // Never destroyed, since a model may be dropped while the process exits.
  static auto& contexts = *new std::map<int, const Context*>;
  const std::lock_guard lock(mutex);
  const Context*& context = contexts[index];
  if (context == nullptr) context = new Context(index, findDevice(index));
  return *context;
}

Context::Context(int index, int device) : device_(device), facts_(describe(index, device)) {
  driver().devicePrimaryCtxRetain(&handle_, device);
}

std::string Context::label() const { return fmt::format("CUDA device {} ({})", facts_.index, facts_.name); }

Owned Context::allocate(int64_t bytes) const {
  const Scope scope(*this);
  const int64_t size = std::max(bytes, format::kDeviceAlignment);
  if (Owned spare = reclaimer_.reuse(size, [this] { waitForDevice(); }))
    return reclaimer_.deferMemory(std::move(spare), size);
  Address address = 0;
  Result result = driver().memAlloc.unchecked(&address, size);
  if (result == kOutOfMemory && freeAllDropped()) result = driver().memAlloc.unchecked(&address, size);
  if (result != kSuccess) {
    size_t free = 0;
    size_t total = 0;
    driver().memGetInfo.unchecked(&free, &total);
    // An absurd size is reported as an invalid value.
    if (result != kOutOfMemory && (total == 0 || static_cast<size_t>(bytes) <= total))
      fail(result, driver().memAlloc.name);
    throw DeviceError("out of memory: cannot allocate {} bytes on {}, which has {} of {} MiB free", bytes,
                      label(), free >> 20, total >> 20);
  }
  const auto free = [address](void*) { driver().memFree.unchecked(address); };
  return reclaimer_.deferMemory({reinterpret_cast<void*>(address), deleter(free)}, size);
}

Owned Context::upload(std::span<const std::byte> bytes, int64_t spareBytes) const {
  Owned memory = allocate(std::ssize(bytes) + spareBytes);
  if (bytes.empty()) return memory;
  const Owned stream = createStream();
  driver().memcpyHtoDAsync(addressOf({memory.get()}), bytes.data(), bytes.size(), stream.get());
  driver().streamSynchronize(stream.get());
  return memory;
}

Owned Context::allocateMapped(int64_t bytes) const {
  void* memory = nullptr;
  driver().memHostAlloc(&memory, bytes, kHostMemoryMapped);
  return reclaimer_.defer({memory, deleter(driver().memFreeHost.unchecked)});
}

Owned Context::loadModule(const std::string& image, Result& result) const {
  Handle module = nullptr;
  result = driver().moduleLoadData.unchecked(&module, image.c_str());
  if (result == kOutOfMemory && freeAllDropped())
    result = driver().moduleLoadData.unchecked(&module, image.c_str());
  return result == kSuccess ? reclaimer_.defer(own(module, driver().moduleUnload)) : nullptr;
}

Owned Context::createStream() const {
  Handle stream = nullptr;
  driver().streamCreate(&stream, kStreamNonBlocking);
  return own(stream, driver().streamDestroy);
}

Owned Context::createEvent(unsigned flags) const {
  Handle event = nullptr;
  driver().eventCreate(&event, flags);
  return own(event, driver().eventDestroy);
}

Owned Context::own(Handle handle, const Function<Handle>& destroy) const {
  return {handle, deleter(destroy.unchecked)};
}

const Kernel& Context::ownKernel(const char* ptx, const char* name, unsigned threads) const {
  const std::lock_guard lock(kernelMutex_);
  if (const auto found = ownKernels_.find(name); found != ownKernels_.end()) return found->second;
  Handle module = nullptr;
  Handle function = nullptr;
  driver().moduleLoadData(&module, ptx);
  driver().moduleGetFunction(&function, module, name);
  return ownKernels_[name] = {function, threads};
}

Owned Context::lease() const {
  ++leases_;
  return {nullptr, deleter([this](void*) {
            --leases_;
            freeAllDropped();
          })};
}

void Context::tidy() const {
  if (reclaimer_.isFull()) reclaimer_.collect([this] { waitForDevice(); });
}

// Freeing memory waits for all streams. Unlike cuCtxSynchronize and cuCtxRecordEvent, it ends no capture.
void Context::waitForDevice() const {
  Address token = 0;
  if (driver().memAlloc.unchecked(&token, 1) == kSuccess) {
    driver().memFree(token);
  } else {
    driver().ctxSynchronize();
  }
}

void Context::synchronize() const {
  reclaimer_.collect([] { driver().ctxSynchronize(); });
  if (leases_ == 0) freeAllDropped();
  tidy();  // What a graph held has only now been dropped.
}

bool Context::freeAllDropped() const {
  return reclaimer_.empty([this] { waitForDevice(); });
}

}  // namespace kiln::runtime::cuda
