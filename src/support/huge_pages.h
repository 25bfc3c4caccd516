#pragma once

#include <cstddef>
#include <cstdint>

namespace kiln {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

/// Zeros for munmap to free, on transparent huge pages as far as they fill them. Null if there is no room.
std::byte* mapHugePages(size_t bytes, int moreFlags = 0);

}  // namespace kiln
