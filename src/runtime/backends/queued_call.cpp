#include "runtime/backends/queued_call.h"

#include <algorithm>

#include "support/error.h"

namespace kiln::runtime {
namespace {

/// What TensorRT demands, and what lets NVIDIA's other libraries choose any of their kernels.
constexpr uintptr_t kLibraryAlignment = 256;
constexpr int64_t kUnknown = -1;

std::string listOf(const Tensor::Dims& shape) {
  std::string text;
  for (const int64_t size : shape)
    text += (text.empty() ? "" : ", ") + (size < 0 ? "?" : std::to_string(size));
  return "[" + text + "]";
}

}  // namespace

QueuedCall::QueuedCall(const format::RegionT& region, const format::RunRegionT& step,
                       const Registers& registers, bool copies)
    : region_(region), step_(step), registers_(registers), copies_(copies), outputs_(step.outputs.size()) {
  for (const uint32_t size : step.defines) registers.sizes[size] = kUnknown;
  for (const auto& operand : step.inputs) inputs_.push_back(takeInput(*operand));
  if (region.on_device) stream_ = registers.queue.lendStream();
}

Tensor QueuedCall::takeInput(const format::OperandT& operand) {
  const auto dtype = static_cast<DType>(operand.dtype);
  Tensor::Dims shape = shapeOf(operand);
  const int64_t bytes = checkedByteCount(dtype, shape);
  Queue& queue = registers_.queue;
  if (bytes == 0 && !region_.on_device) return Tensor::allocate(dtype, std::move(shape));

  Buffer buffer = registers_.buffers[operand.address->buffer()];
  ensure(bytes == 0 || buffer.data.base != nullptr, "a region reads a buffer register that is not set");
  buffer.data.offset += static_cast<int64_t>(operand.address->offset());
  if (copies_) {
    Tensor copy = Tensor::allocate(dtype, std::move(shape));
    queue.copyToHost(copy.mutableData(), buffer.data, bytes);
    return copy;
  }
  const bool aligned = reinterpret_cast<uintptr_t>(buffer.data.address()) % kLibraryAlignment == 0;
  if (region_.on_device && (bytes == 0 || !aligned)) {
    const Buffer source = std::exchange(buffer, queue.allocate(bytes));
    if (bytes > 0) queue.copy(buffer.data, source.data, bytes);
  }
  return {dtype, std::move(shape), buffer.data.address(), std::move(buffer.block)};
}

Tensor::Dims QueuedCall::shapeOf(const format::OperandT& operand) const {
  Tensor::Dims shape;
  for (const uint32_t size : operand.shape) {
    shape.push_back(registers_.sizes[size]);
    if (shape.back() < 0 && std::ranges::count(step_.defines, size) == 0)
      throw InputError("these inputs give a tensor the negative size {}", shape.back());
  }
  return shape;
}

void QueuedCall::settleShape(size_t index, const Tensor::Dims& given) {
  const format::OperandT& operand = *step_.outputs[index];
  const Tensor::Dims before = shapeOf(operand);
  for (size_t axis = 0; axis < std::min(given.size(), before.size()); ++axis) {
    if (before[axis] == kUnknown) registers_.sizes[operand.shape[axis]] = std::max(given[axis], kUnknown);
  }
  if (given != shapeOf(operand))
    fail(fmt::format("it gives output {} the shape {}, not {}", index, listOf(given), listOf(before)));
}

Tensor QueuedCall::output(size_t index, const std::optional<Tensor::Dims>& shape) {
  if (index >= outputs_.size()) fail(fmt::format("it asks for output {}, of {}", index, outputs_.size()));
  if (shape) settleShape(index, *shape);
  Output& output = outputs_[index];
  if (output.tensor) return *output.tensor;

  const auto dtype = static_cast<DType>(step_.outputs[index]->dtype);
  const Tensor::Dims sizes = shapeOf(*step_.outputs[index]);
  if (std::ranges::count(sizes, kUnknown) > 0)
    fail(fmt::format("it must give the shape of output {}, which is {}", index, listOf(sizes)));
  output.buffer = registers_.queue.allocate(checkedByteCount(dtype, sizes));
  return output.tensor.emplace(copies_
                                   ? Tensor::allocate(dtype, sizes)
                                   : Tensor(dtype, sizes, output.buffer.data.address(), output.buffer.block));
}

void* QueuedCall::scratch(int64_t bytes) {
  if (copies_) {
    Tensor memory = Tensor::allocate(DType::U8, {std::max<int64_t>(bytes, 1)});
    scratch_.push_back(memory.owner());
    return memory.mutableData();
  }
  const Buffer buffer = registers_.queue.allocate(bytes);
  scratch_.push_back(buffer.block);
  return buffer.data.address();
}

std::vector<Tensor> QueuedCall::finish() {
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const auto& [tensor, buffer] = outputs_[i];
    if (!tensor) fail(fmt::format("it has not written output {}", i));
    if (copies_ && tensor->byteCount() > 0)
      registers_.queue.copyFromHost(buffer.data, tensor->data(), tensor->byteCount());
    registers_.buffers[step_.outputs[i]->address->buffer()] = buffer;
    tensors.push_back(*tensor);
  }
  return tensors;
}

std::vector<Tensor> QueuedCall::onHost(std::vector<Tensor> tensors) const {
  if (!region_.on_device) return tensors;
  for (Tensor& tensor : tensors) {
    Tensor copy = Tensor::allocate(tensor.dtype(), tensor.shape());
    if (copy.byteCount() > 0)
      registers_.queue.copyToHost(copy.mutableData(), {tensor.mutableData()}, copy.byteCount());
    tensor = std::move(copy);
  }
  return tensors;
}

void QueuedCall::fail(const std::string& why) const {
  throw DeviceError("{}: {}", cannot("run", region_.backend, region_.name), why);
}

}  // namespace kiln::runtime
