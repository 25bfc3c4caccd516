#include "support/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "support/element.h"
#include "support/error.h"

namespace kiln {
namespace {

constexpr int64_t kAlignment = 64;

template <size_t Bytes>
void copyRow(std::byte* to, const std::byte* from, int64_t count, int64_t stride) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * Bytes, from + i * stride * int64_t{Bytes}, Bytes);
}

void copyRow(std::byte* to, const std::byte* from, int64_t count, int64_t stride, int64_t bytes) {
  if (stride == 1) {
    std::memcpy(to, from, count * bytes);
    return;
  }
  switch (bytes) {
    case 1: copyRow<1>(to, from, count, stride); break;
    case 2: copyRow<2>(to, from, count, stride); break;
    case 4: copyRow<4>(to, from, count, stride); break;
    default: copyRow<8>(to, from, count, stride);
  }
}

[[noreturn]] void throwNoMemoryFor(DType dtype, const Tensor::Dims& shape) {
  throw DeviceError("out of memory for a tensor of type {}[{}]", shortName(dtype), fmt::join(shape, ", "));
}

}  // namespace

int64_t checkedByteCount(DType dtype, const Tensor::Dims& shape) {
  int64_t bytes = std::ranges::count(shape, 0) > 0 ? 0 : byteSize(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) throwNoMemoryFor(dtype, shape);
  }
  return bytes;
}

Tensor::Dims rowMajorStrides(const Tensor::Dims& shape) {
  Tensor::Dims strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) {
    // Only an empty tensor can overflow here, and its strides are never used.
    if (__builtin_mul_overflow(strides[axis], shape[axis], &strides[axis - 1])) strides[axis - 1] = 0;
  }
  return strides;
}

Tensor::Tensor(DType dtype, Dims shape, const void* data, std::shared_ptr<const void> owner, Dims strides)
    : dtype_(dtype),
      shape_(std::move(shape)),
      strides_(strides.empty() ? rowMajorStrides(shape_) : std::move(strides)),
      data_(static_cast<std::byte*>(const_cast<void*>(data))),
      owner_(std::move(owner)) {}

Tensor Tensor::allocate(DType dtype, Dims shape) {
  void* memory = nullptr;
  if (posix_memalign(&memory, kAlignment, std::max(checkedByteCount(dtype, shape), kAlignment)) != 0)
    throwNoMemoryFor(dtype, shape);
  return {dtype, std::move(shape), memory, std::shared_ptr<void>(memory, std::free)};
}

Tensor Tensor::fromFloats(DType dtype, Dims shape, std::span<const double> values) {
  Tensor tensor = allocate(dtype, std::move(shape));
  ensure(tensor.elementCount() == std::ssize(values), "the values do not fill the tensor");
  const int64_t bytes = byteSize(dtype);
  for (size_t i = 0; i < values.size(); ++i) writeFloat(dtype, tensor.data_ + i * bytes, values[i]);
  return tensor;
}

Tensor Tensor::fromIntegers(DType dtype, Dims shape, std::span<const int64_t> values) {
  Tensor tensor = allocate(dtype, std::move(shape));
  ensure(tensor.elementCount() == std::ssize(values), "the values do not fill the tensor");
  const int64_t bytes = byteSize(dtype);
  for (size_t i = 0; i < values.size(); ++i) writeInteger(dtype, tensor.data_ + i * bytes, values[i]);
  return tensor;
}

int64_t Tensor::elementCount() const {
  uint64_t count = 1;
  for (const int64_t size : shape_) count *= size;
  return static_cast<int64_t>(count);
}

bool Tensor::isRowMajor() const {
  if (elementCount() == 0) return true;
  int64_t expected = 1;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
    expected *= shape_[axis];
  }
  return true;
}

Tensor Tensor::view(Dims shape, Dims strides, int64_t offset) const {
  return {dtype_, std::move(shape), data_ + offset * byteSize(dtype_), owner_, std::move(strides)};
}

Tensor Tensor::contiguous() const {
  if (isRowMajor() && reinterpret_cast<uintptr_t>(data_) % byteSize(dtype_) == 0) return *this;
  Tensor copy = allocate(dtype_, shape_);
  copyTo(copy.data_);
  return copy;
}

void Tensor::copyTo(std::byte* destination) const {
  if (elementCount() == 0) return;
  if (isRowMajor()) {
    std::memcpy(destination, data_, byteCount());
    return;
  }
  const int64_t bytes = byteSize(dtype_);
  const int64_t rowLength = shape_.back();
  Dims position(shape_.size() - 1, 0);
  int64_t offset = 0;
  for (int64_t rows = elementCount() / rowLength; rows > 0; --rows) {
    copyRow(destination, data_ + offset * bytes, rowLength, strides_.back(), bytes);
    destination += rowLength * bytes;
    for (size_t axis = position.size(); axis-- > 0;) {
      offset += strides_[axis];
      if (++position[axis] < shape_[axis]) break;
      offset -= strides_[axis] * shape_[axis];
      position[axis] = 0;
    }
  }
}

std::vector<double> Tensor::toFloats() const {
  const Tensor dense = contiguous();
  const int64_t bytes = byteSize(dtype_);
  std::vector<double> values(elementCount());
  for (size_t i = 0; i < values.size(); ++i) values[i] = readFloat(dtype_, dense.data_ + i * bytes);
  return values;
}

std::vector<int64_t> Tensor::toIntegers() const {
  const Tensor dense = contiguous();
  const int64_t bytes = byteSize(dtype_);
  std::vector<int64_t> values(elementCount());
  for (size_t i = 0; i < values.size(); ++i) values[i] = readInteger(dtype_, dense.data_ + i * bytes);
  return values;
}

std::string Tensor::typeString() const {
  return fmt::format("{}[{}]", shortName(dtype_), fmt::join(shape_, ", "));
}

}  // namespace kiln
