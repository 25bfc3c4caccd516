#include "runtime/cuda/reclaimer.h"

#include <algorithm>
#include <utility>

#include "runtime/gpu/driver_library.h"

namespace kiln::runtime::cuda {
namespace {

constexpr size_t kMostDroppedItems = 128;
constexpr int64_t kMostDroppedBytes = int64_t{128} << 20;
/// Room for one wait's worth, and for what is left of the one before.
constexpr size_t kMostSpareItems = 2 * kMostDroppedItems;
constexpr int64_t kMostSpareBytes = 2 * kMostDroppedBytes;

}  // namespace

Owned Reclaimer::deferMemory(Owned memory, int64_t bytes) { return defer({std::move(memory), bytes, false}); }

Owned Reclaimer::defer(Owned object, bool isLarge) { return defer({std::move(object), 0, isLarge}); }

// The list's node is made now, since a deleter must not throw.
Owned Reclaimer::defer(Item item) {
  void* const object = item.object.get();
  return {object, [this, node = Items{std::move(item)}](void*) mutable {
            if (isForkedFromGpuUser()) return;  // The lock may be held by a thread that is not there.
            const std::lock_guard lock(mutex_);
            dropped_.splice(dropped_.begin(), node);
            droppedBytes_ += dropped_.front().bytes;
            if (dropped_.front().isLarge || dropped_.size() >= kMostDroppedItems ||
                droppedBytes_ >= kMostDroppedBytes)
              isFull_ = true;
          }};
}

Owned Reclaimer::reuse(int64_t bytes, const Wait& wait) {
  Owned memory = takeSpare(bytes);
  if (memory || !isFull_) return memory;
  Items idle = takeDropped();
  wait();
  if (const auto found = std::ranges::find(idle, bytes, &Item::bytes); found != idle.end()) {
    memory = std::move(found->object);
    idle.erase(found);
  }
  keepSome(std::move(idle));
  return memory;
}

void Reclaimer::collect(const Wait& wait) {
  Items idle = takeDropped();
  wait();
  keepSome(std::move(idle));
}

bool Reclaimer::empty(const Wait& wait) {
  for (bool hadAny = false;; hadAny = true) {
    Items items = takeDropped();
    if (!items.empty()) wait();
    const std::lock_guard lock(mutex_);
    items.splice(items.end(), spare_);
    if (items.empty()) return hadAny;
  }
}

Reclaimer::Items Reclaimer::takeDropped() {
  const std::lock_guard lock(mutex_);
  droppedBytes_ = 0;
  isFull_ = false;
  return std::exchange(dropped_, {});
}

Owned Reclaimer::takeSpare(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(spare_, bytes, &Item::bytes);
  if (found == spare_.end()) return nullptr;
  Owned memory = std::move(found->object);
  spare_.erase(found);
  return memory;
}

void Reclaimer::keepSome(Items idle) {
  const std::lock_guard lock(mutex_);
  idle.splice(idle.end(), spare_);
  int64_t room = kMostSpareBytes;
  for (auto next = idle.begin(); next != idle.end() && spare_.size() < kMostSpareItems;) {
    const auto item = next++;
    if (item->bytes == 0 || item->bytes > room) continue;
    room -= item->bytes;
    spare_.splice(spare_.end(), idle, item);
  }
}

}  // namespace kiln::runtime::cuda
