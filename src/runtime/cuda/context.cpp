#include "runtime/cuda/context.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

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

/// A deleter for any thread. At exit the driver may have shut down, and then nothing needs doing.
template <typename Destroy>
auto within(Handle context, Destroy destroy) {
  return [=](void* object) {
    if (driver().ctxPushCurrent.unchecked(context) != kSuccess) return;
    destroy(object);
    Handle popped = nullptr;
    driver().ctxPopCurrent.unchecked(&popped);
  };
}

/// The same, for what work on any stream may still be using.
template <typename Destroy>
auto whenIdle(Handle context, Destroy destroy) {
  return within(context, [=](void* object) {
    driver().ctxSynchronize.unchecked();
    destroy(object);
  });
}

}  // namespace

Context::Scope::Scope(const Context& context) {
  refuseAfterFork();
  Handle current = nullptr;
  driver().ctxGetCurrent(&current);
  pushed_ = current != context.handle_;
  if (pushed_) driver().ctxPushCurrent(context.handle_);
}

Context::Scope::~Scope() {
  Handle popped = nullptr;
  if (pushed_) driver().ctxPopCurrent.unchecked(&popped);
}

const Context& Context::of(int index) {
  refuseAfterFork();
  static std::mutex mutex;
  // Never destroyed, since a model may be dropped while the process exits.
  static auto& contexts = *new std::map<int, Context>;
  const std::lock_guard lock(mutex);
  if (!contexts.contains(index)) contexts.emplace(index, Context(index, findDevice(index)));
  return contexts.at(index);
}

Context::Context(int index, int device) : device_(device), facts_(describe(index, device)) {
  driver().devicePrimaryCtxRetain(&handle_, device);
}

std::string Context::label() const { return fmt::format("CUDA device {} ({})", facts_.index, facts_.name); }

Owned Context::allocate(int64_t bytes) const {
  const Scope scope(*this);
  Address address = 0;
  const Result result = driver().memAlloc.unchecked(&address, std::max(bytes, format::kDeviceAlignment));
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
  return {reinterpret_cast<void*>(address),
          whenIdle(handle_, [address](void*) { driver().memFree.unchecked(address); })};
}

Owned Context::upload(std::span<const std::byte> bytes) const {
  Owned memory = allocate(std::ssize(bytes));
  if (bytes.empty()) return memory;
  const Owned stream = createStream();
  driver().memcpyHtoDAsync(addressOf({memory.get()}), bytes.data(), bytes.size(), stream.get());
  driver().streamSynchronize(stream.get());
  return memory;
}

Owned Context::allocateMapped(int64_t bytes) const {
  void* memory = nullptr;
  driver().memHostAlloc(&memory, bytes, kHostMemoryMapped);
  return {memory, whenIdle(handle_, driver().memFreeHost.unchecked)};
}

Owned Context::loadModule(const std::string& image) const {
  Handle module = nullptr;
  driver().moduleLoadData(&module, image.c_str());
  return {module, whenIdle(handle_, driver().moduleUnload.unchecked)};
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
  return {handle, within(handle_, destroy.unchecked)};
}

}  // namespace kiln::runtime::cuda
