#include "support/huge_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "support/padding.h"

namespace kiln {

std::byte* mapHugePages(size_t bytes, int moreFlags) {
  const int64_t size = roundUp(static_cast<int64_t>(bytes), getpagesize());
  const int64_t spare = size < kHugePageBytes ? 0 : kHugePageBytes;
  void* mapped =
      mmap(nullptr, size + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | moreFlags, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (spare == 0) return static_cast<std::byte*>(mapped);
  const auto before = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapped) % kHugePageBytes);
  std::byte* aligned = static_cast<std::byte*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  munmap(aligned + size, spare - before);
  madvise(aligned, size, MADV_HUGEPAGE);
  return aligned;
}

}  // namespace kiln
