#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/dtype.h"

namespace kiln {

/// A strided view of host memory that keeps its owner alive. Copies share the elements.
/// The data may be unaligned (a view into a model file), so read it with memcpy or the accessors.
class Tensor {
 public:
  using Dims = std::vector<int64_t>;

  Tensor() = default;

  /// `strides` count elements and may be zero or negative; empty means row-major.
  /// `owner` may be null when the caller keeps the memory alive.
  Tensor(DType dtype, Dims shape, const void* data, std::shared_ptr<const void> owner, Dims strides = {});

  /// Row-major, 64-byte aligned and uninitialised. Throws DeviceError when the memory cannot be had.
  static Tensor allocate(DType dtype, Dims shape);
  static Tensor fromFloats(DType dtype, Dims shape, std::span<const double> values);
  static Tensor fromIntegers(DType dtype, Dims shape, std::span<const int64_t> values);

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  int64_t elementCount() const;
  int64_t byteCount() const { return elementCount() * byteSize(dtype_); }
  bool isRowMajor() const;

  const std::byte* data() const { return data_; }
  /// For whoever allocated the tensor, until it is shared.
  std::byte* mutableData() { return data_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  /// Another view of the same memory, starting `offset` elements further on.
  Tensor view(Dims shape, Dims strides, int64_t offset = 0) const;
  /// This tensor if it is row-major and aligned to its element size, otherwise such a copy.
  Tensor contiguous() const;
  /// Writes the elements in row-major order.
  void copyTo(std::byte* destination) const;

  /// The elements in row-major order. toIntegers is exact for integers; a u64 keeps its bits.
  std::vector<double> toFloats() const;
  std::vector<int64_t> toIntegers() const;

  /// "f32[1, 3, 224, 224]"
  std::string typeString() const;

 private:
  DType dtype_ = DType::F32;
  Dims shape_{0};
  Dims strides_{1};
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// Throws DeviceError for a tensor that no memory could hold.
int64_t checkedByteCount(DType dtype, const Tensor::Dims& shape);

Tensor::Dims rowMajorStrides(const Tensor::Dims& shape);

}  // namespace kiln
