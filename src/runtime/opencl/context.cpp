#include "runtime/opencl/context.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "format/kernel_abi.h"
#include "support/error.h"

namespace kiln::runtime::opencl {
namespace {

/// Asks for the number of items and then for the items. A driver reports that it has none as a failure.
template <typename Item, typename Count, typename Ask>
std::vector<Item> listOf(const Ask& ask) {
  Count count = 0;
  if (ask(0, nullptr, &count) != kSuccess || count == 0) return {};
  std::vector<Item> items(count);
  if (ask(count, items.data(), nullptr) != kSuccess) return {};
  return items;
}

template <typename Ask>
std::string textOf(const Ask& ask) {
  const std::vector<char> characters = listOf<char, size_t>(ask);
  return {characters.begin(), std::ranges::find(characters, '\0')};
}

bool isGpu(Handle device) {
  uint64_t type = 0;
  api().getDeviceInfo(device, kDeviceType, sizeof(type), &type, nullptr);
  return (type & kDeviceTypeGpu) != 0;
}

Handle findDevice(int index) {
  std::vector<Handle> devices;
  for (Handle platform : listOf<Handle, uint32_t>(api().getPlatformIds.unchecked)) {
    const auto found = listOf<Handle, uint32_t>([&](uint32_t room, Handle* items, uint32_t* count) {
      return api().getDeviceIds.unchecked(platform, kDeviceTypeAll, room, items, count);
    });
    devices.insert(devices.end(), found.begin(), found.end());
  }
  if (devices.empty()) {
    throw DeviceError(
        "this model is for OpenCL, and there is no OpenCL device\n"
        "  hint: install the OpenCL driver of a GPU, or PoCL to run on the CPU");
  }
  if (index >= std::ssize(devices)) {
    throw DeviceError("there is no OpenCL device {}: this machine has {}", index, devices.size());
  }
  std::ranges::stable_partition(devices, isGpu);
  return devices[index];
}

}  // namespace

Owned own(Handle handle, const Api::Release& release) {
  return {handle, [destroy = release.unchecked](Handle object) {
            if (!isForkedFromGpuUser()) destroy(object);
          }};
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

Context::Context(int index, Handle device)
    : index_(index),
      device_(device),
      context_(api().createContext.make(nullptr, 1U, &device, nullptr, nullptr)),
      name_(textOf([&](size_t room, char* text, size_t* size) {
        return api().getDeviceInfo.unchecked(device, kDeviceName, room, text, size);
      })) {}

std::string Context::label() const { return fmt::format("OpenCL device {} ({})", index_, name_); }

Owned Context::allocate(int64_t bytes, const void* contents) const {
  refuseAfterFork();
  if (const auto most = number<uint64_t>(kDeviceMaxAllocation); static_cast<uint64_t>(bytes) > most) {
    throw DeviceError("out of memory: cannot allocate {} bytes on {}, which allows {} in one buffer", bytes,
                      label(), most);
  }
  // OpenCL has no empty buffers.
  if (bytes == 0) return allocate(format::kDeviceAlignment);
  const uint64_t flags = kMemoryReadWrite | (contents != nullptr ? kMemoryCopyHost : 0);
  return own(
      api().createBuffer.make(context_, flags, static_cast<size_t>(bytes), const_cast<void*>(contents)),
      api().releaseMemObject);
}

Owned Context::build(const std::string& source) const {
  const char* text = source.c_str();
  Owned program = own(api().createProgramWithSource.make(context_, 1U, &text, nullptr), api().releaseProgram);
  std::string options = "-cl-std=CL1.2 -w";
  if ((number<uint64_t>(kDeviceSingleFloatConfig) & kCorrectlyRoundedDivideSqrt) != 0) {
    options += " -cl-fp32-correctly-rounded-divide-sqrt";
  }
  const Status status =
      api().buildProgram.unchecked(program.get(), 1, &device_, options.c_str(), nullptr, nullptr);
  if (status == kSuccess) return program;
  const std::string log = textOf([&](size_t room, char* characters, size_t* size) {
    return api().getProgramBuildInfo.unchecked(program.get(), device_, kProgramBuildLog, room, characters,
                                               size);
  });
  constexpr size_t kLongestLog = 4000;
  throw DeviceError("{} cannot build this model's kernels (error {}):\n{}", label(), status,
                    log.substr(0, kLongestLog));
}

Owned Context::createQueue() const {
  return own(api().createCommandQueue.make(context_, device_, kQueueProfiling), api().releaseCommandQueue);
}

}  // namespace kiln::runtime::opencl
