#include "runtime/weights.h"

#include <sys/mman.h>

namespace kiln::runtime {

std::shared_ptr<const std::byte> mapWeights(const format::Artifact& artifact) {
  const std::span<const std::byte> weights = artifact.weights();
  void* start = const_cast<std::byte*>(weights.data());
  // One call fills the page tables far faster than the first run would, fault by fault. It needs Linux 5.14.
  if (madvise(start, weights.size(), MADV_POPULATE_READ) != 0) madvise(start, weights.size(), MADV_WILLNEED);
  return {std::shared_ptr<void>(), weights.data()};
}

}  // namespace kiln::runtime
