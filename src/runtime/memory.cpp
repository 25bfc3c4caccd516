#include "runtime/memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "format/kernel_abi.h"
#include "support/error.h"

namespace kiln::runtime {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kLargestSmallPage = int64_t{64} << 10;
constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kHugePagesFrom = kHugePage / 4;

std::byte* mapHugePages(int64_t bytes) {
  void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto before = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapped) % kHugePage);
  std::byte* aligned = static_cast<std::byte*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  munmap(aligned + bytes, kHugePage - before);
  madvise(aligned, bytes, MADV_HUGEPAGE);
  return aligned;
}

}  // namespace

Memory::Memory(int64_t bytes, Fit fit) : size_(bytes) {
  if (bytes < kHugePagesFrom) {
    const int64_t padded = roundUp(bytes + kSlackBytes, kCacheLine);
    data_ = static_cast<std::byte*>(std::aligned_alloc(kCacheLine, padded));
  } else if (bytes <= kMaxBytes) {
    mappedBytes_ = roundUp(bytes + kSlackBytes, fit == Fit::Tight ? kLargestSmallPage : kHugePage);
    data_ = mapHugePages(mappedBytes_);
  }
  if (data_ == nullptr) throw DeviceError("out of memory: cannot allocate {} bytes", bytes);
}

Memory::~Memory() {
  if (mappedBytes_ > 0) {
    munmap(data_, mappedBytes_);
  } else {
    std::free(data_);
  }
}

}  // namespace kiln::runtime
