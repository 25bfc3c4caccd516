// The mock driver's memory and copies.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "world.h"

void kiln::test::checkMockMemory(const void* address, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  const auto& allocations = mock::world().allocations;
  auto found = allocations.upper_bound(start);
  if (found == allocations.begin()) mock::misuse("a stray access");
  --found;
  if (start + bytes > found->first + found->second) mock::misuse("a stray access");
}

namespace kiln::test::mock {
namespace {

constexpr size_t kAlignment = 256;
/// Of more than this, only the start gets junk, and the address is used again.
constexpr size_t kLargeBytes = size_t{1} << 20;

Address allocate(size_t bytes) {
  require(bytes > 0, kInvalidValue);
  require(static_cast<int64_t>(bytes) <= mockCuda().memoryBytes - mockCuda().usedBytes, kOutOfMemory);
  void* memory = std::aligned_alloc(kAlignment, (bytes + kAlignment - 1) / kAlignment * kAlignment);
  std::memset(memory, 0xCD, std::min(bytes, kLargeBytes));
  world().allocations[reinterpret_cast<Address>(memory)] = bytes;
  mockCuda().usedBytes += static_cast<int64_t>(bytes);
  return reinterpret_cast<Address>(memory);
}

void release(Address address) {
  const auto allocation = world().allocations.extract(address);
  if (allocation.empty()) misuse("memory is freed that is not allocated");
  mockCuda().usedBytes -= static_cast<int64_t>(allocation.mapped());
  if (allocation.mapped() > kLargeBytes) return std::free(reinterpret_cast<void*>(address));
  world().freed.push_back(reinterpret_cast<void*>(address));
}

Result transfer(const char* name, Handle stream, std::function<void()> work) {
  return call(name, [&] { enqueue(stream, {.work = std::move(work)}); });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  return unsafeCall(__func__, [&] {
    *total = mockCuda().memoryBytes;
    *free = *total - mockCuda().usedBytes;
  });
}

Result cuMemAlloc_v2(Address* address, size_t bytes) {
  return unsafeCall(__func__, [&] { *address = allocate(bytes); });
}

/// The programming guide says that it waits for all streams. It says so of nothing else here.
Result cuMemFree_v2(Address address) {
  return unsafeCall(__func__, [&] {
    drainAll();
    release(address);
  });
}

Result cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  return unsafeCall(__func__, [&] { *memory = reinterpret_cast<void*>(allocate(bytes)); });
}
Result cuMemFreeHost(void* memory) {
  return unsafeCall(__func__, [&] { release(reinterpret_cast<Address>(memory)); });
}

Result cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, Handle stream) {
  const std::string_view source(static_cast<const char*>(from), bytes);
  return transfer(__func__, stream, [to, source, before = std::string(source)] {
    if (source != before) misuse("host memory was changed or freed before a copy had read it");
    source.copy(at<char>(to, source.size()), source.size());
  });
}
Result cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, Handle stream) {
  return transfer(__func__, stream, [=] { std::memcpy(to, at(from, bytes), bytes); });
}
Result cuMemsetD8Async(Address to, unsigned char value, size_t bytes, Handle stream) {
  return transfer(__func__, stream, [=] { std::memset(at(to, bytes), value, bytes); });
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace kiln::test::mock
