#include "runtime/block.h"

#include <algorithm>
#include <bit>

#include "runtime/lock.h"
#include "runtime/memory.h"
#include "support/error.h"

namespace kiln::runtime {
namespace {

constexpr int64_t kSmallestStep = 64;

/// Four sizes to each doubling, so that a tensor that grows a little on each run keeps finding its block.
int64_t sizeClass(int64_t bytes) {
  if (bytes > Memory::kMaxBytes) return bytes;
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 4);
  return roundUp(bytes, std::max(step, kSmallestStep));
}

}  // namespace

// With the room reserved, keep() cannot throw, which matters in a deleter.
BlockCache::BlockCache(size_t capacity, Allocator allocate)
    : capacity_(capacity), allocate_(std::move(allocate)) {
  idle_.reserve(capacity + 1);
}

Buffer BlockCache::take(int64_t bytes) {
  const int64_t size = sizeClass(bytes);
  std::unique_ptr<Block> block = takeIdle(size);
  if (!block) block = allocate(size);
  const Pointer start = block->start();
  return {start, {block.release(), [home = weak_from_this()](Block* returned) {
                    std::unique_ptr<Block> owned(returned);
                    if (const auto cache = home.lock(); cache && owned->reusable)
                      cache->keep(std::move(owned));
                  }}};
}

/// Takes the block that came back last among those that fit, as it is the likeliest to be in cache.
std::unique_ptr<Block> BlockCache::takeIdle(int64_t bytes) {
  const auto lock = lockAgainstFork();
  const auto found = std::find_if(idle_.rbegin(), idle_.rend(), [&](const auto& block) {
    return block->size >= bytes && block->size / 2 <= bytes;
  });
  if (found == idle_.rend()) return nullptr;
  std::unique_ptr<Block> block = std::move(*found);
  idle_.erase(std::next(found).base());
  return block;
}

/// When memory is short, the idle blocks make room.
std::unique_ptr<Block> BlockCache::allocate(int64_t bytes) {
  try {
    return std::make_unique<Block>(allocate_(bytes), bytes);
  } catch (const DeviceError&) {
    std::vector<std::unique_ptr<Block>> freedAfterUnlocking;
    freedAfterUnlocking.reserve(capacity_ + 1);
    const auto lock = lockAgainstFork();
    if (idle_.empty()) throw;
    idle_.swap(freedAfterUnlocking);
  }
  return std::make_unique<Block>(allocate_(bytes), bytes);
}

void BlockCache::keep(std::unique_ptr<Block> block) {
  std::unique_ptr<Block> freedAfterUnlocking;
  const auto lock = lockAgainstFork();
  idle_.push_back(std::move(block));
  if (idle_.size() <= capacity_) return;
  freedAfterUnlocking = std::move(idle_.front());
  idle_.erase(idle_.begin());
}

}  // namespace kiln::runtime
