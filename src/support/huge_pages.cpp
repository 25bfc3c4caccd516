#include "support/huge_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "support/padding.h"

namespace kiln {
namespace {

/// MADV_POPULATE_READ and MADV_POPULATE_WRITE, which old headers lack. Linux before 5.14 refuses them, and
/// pages then come as they are touched.
constexpr int kPopulateRead = 22;
constexpr int kPopulateWrite = 23;

}  // namespace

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

std::byte* mapSmallPages(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, bytes, MADV_NOHUGEPAGE);
  return static_cast<std::byte*>(start);
}

void unmapPages(std::span<std::byte> pages) { munmap(pages.data(), pages.size()); }

void prefaultPages(std::span<const std::byte> pages) {
  madvise(const_cast<std::byte*>(pages.data()), pages.size(), kPopulateRead);
}

void discardPages(std::span<const std::byte> pages) {
  madvise(const_cast<std::byte*>(pages.data()), pages.size(), MADV_DONTNEED);
}

void PageSupply::populate(std::span<std::byte> piece) {
  if (std::ssize(piece) < kHugePageBytes) return;
  std::unique_lock lock(lock_);
  const bool takesSmall = std::ranges::min(small_) < std::ranges::min(huge_);
  lock.unlock();

  if (takesSmall) madvise(piece.data(), piece.size(), MADV_NOHUGEPAGE);
  const auto start = std::chrono::steady_clock::now();
  madvise(piece.data(), piece.size(), kPopulateWrite);
  const std::chrono::nanoseconds time = std::chrono::steady_clock::now() - start;
  if (takesSmall) madvise(piece.data(), piece.size(), MADV_HUGEPAGE);

  lock.lock();
  Times& times = takesSmall ? small_ : huge_;
  times = {times[1], time};
}

}  // namespace kiln
