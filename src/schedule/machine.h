#pragma once

#include <cstdint>

#include "support/dtype.h"

namespace kiln::schedule {

constexpr int64_t kCacheLineBytes = 64;

/// What the schedules know about a CPU core.
struct Machine {
  int vectorBytes = 16;
  int vectorRegisters = 16;
  int64_t level1Bytes = 32 << 10;
  int64_t level2Bytes = 256 << 10;

  /// What one core can read from memory while the others do too.
  int memoryBytesPerCycle = 4;

  /// How many long formulas to work on side by side without running out of registers.
  int chains() const { return vectorRegisters / 8; }
  int lanes(DType dtype) const { return vectorBytes / static_cast<int>(byteSize(dtype)); }
};

}  // namespace kiln::schedule
