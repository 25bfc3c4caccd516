#pragma once

#include <span>
#include <vector>

#include "ir/arithmetic.h"
#include "support/tensor.h"

// The evaluator works on many elements at once, one in each lane, so that interpreting costs little.

namespace kiln::eval {

using Integers = std::vector<int64_t>;

/// Elements of one dtype. Floats are in `reals` and all others in `integers`, as in support/element.h.
struct Lanes {
  DType dtype = DType::F32;
  std::vector<double> reals;
  Integers integers;

  /// `count` zeros.
  static Lanes zeros(DType dtype, size_t count);
  size_t size() const { return reals.size() + integers.size(); }
  /// Rounds or wraps each element to the dtype.
  void normalize();
};

/// The elements that are `offsets` elements from `data`.
Lanes loadLanes(DType dtype, const std::byte* data, const Integers& offsets);
/// Writes consecutive elements.
void storeLanes(const Lanes& lanes, std::byte* data);

Lanes castLanes(DType dtype, const Lanes& lanes);
Lanes bitcastLanes(DType dtype, const Lanes& lanes);

Lanes applyLanes(ir::Arithmetic op, std::span<const Lanes* const> operands);
/// Combines each of `terms` into the lane of `totals` that `owners` names, without normalising.
void accumulateLanes(ir::Arithmetic op, Lanes& totals, const Lanes& terms, const Integers& owners);

inline int64_t wrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
inline int64_t wrappingMultiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

}  // namespace kiln::eval
