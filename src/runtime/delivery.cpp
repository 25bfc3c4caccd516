#include "runtime/delivery.h"

#include <fmt/format.h>

#include <algorithm>

#include "format/kernel_abi.h"
#include "support/error.h"

namespace kiln::runtime {

void Delivery::begin(Destinations destinations, std::span<const Tensor> inputs) {
  destinations_ = destinations;
  if (!destinations.empty() && loans_.empty()) findAllocations();
  for (size_t i = 0; i < destinations.size(); ++i) {
    const std::optional<Destination>& given = destinations[i];
    const auto overlaps = [&](const Tensor& input) { return given->mayOverlap(input); };
    const bool lends = given && suitsKernels(*given) && std::ranges::none_of(inputs, overlaps);
    loans_[bufferOf(i)].destination = lends ? &*given : nullptr;
  }
}

/// A register may have held temporaries before it holds an output.
void Delivery::findAllocations() {
  loans_.resize(program_.buffer_count);
  const Routine::Instructions& instructions = routine_.instructions();
  for (size_t i = 0; i < instructions.size(); ++i) {
    const format::ActionUnion& action = instructions[i]->action;
    if (const auto* allocate = action.AsAllocate()) loans_[allocate->buffer].instruction = i;
    if (const auto* release = action.AsRelease()) loans_[release->buffer] = {};
    if (const auto* append = action.AsAppend()) loans_[append->buffer] = {};
    if (const auto* share = action.AsShare()) loans_[share->buffer] = loans_[share->source->buffer()] = {};
    // A back end may keep its inputs, which only a block of our own outlives.
    if (const auto* call = action.AsRunRegion()) {
      for (const auto& input : call->inputs) loans_[input->address->buffer()] = {};
    }
  }
}

bool Delivery::suitsKernels(const Destination& destination) const {
  const bool isOnHost = destination.place == Place::Host;
  const int64_t alignment = isOnHost ? byteSize(destination.tensor.dtype()) : format::kDeviceAlignment;
  return isOnHost == (device_ == DeviceKind::Cpu) && destination.tensor.isRowMajor() &&
         reinterpret_cast<uintptr_t>(destination.address()) % alignment == 0;
}

Buffer Delivery::lendDestination(size_t instruction, uint32_t buffer, int64_t bytes) const {
  const auto& [wanted, destination] = loans_[buffer];
  if (instruction != wanted || destination == nullptr) return {};
  // One of the wrong size is refused once the shape is known, and an empty one may have no address.
  if (bytes == 0 || bytes != destination->tensor.byteCount()) return {};
  const std::shared_ptr<void> borrowed(std::shared_ptr<void>(), destination->address());
  return {{destination->address()}, std::make_shared<Block>(borrowed, bytes)};
}

const Tensor* Delivery::tensorFor(size_t output, const Tensor::Dims& shape) const {
  if (destinations_.empty() || !destinations_[output]) return nullptr;
  const Tensor& tensor = destinations_[output]->tensor;
  if (tensor.shape() == shape) return &tensor;
  throw InputError("the tensor for output {} is {}, but this run gives {}[{}]",
                   quote(signature_.outputs[output].name), tensor.typeString(), shortName(tensor.dtype()),
                   fmt::join(shape, ", "));
}

void Delivery::complete(Queue& queue, std::span<const Buffer> buffers) const {
  for (size_t i = 0; i < destinations_.size(); ++i) {
    if (!destinations_[i]) continue;
    const Destination& destination = *destinations_[i];
    const Pointer source = buffers[bufferOf(i)].data;
    const int64_t bytes = destination.tensor.byteCount();
    if (bytes == 0 || source.base == destination.address()) continue;
    if (destination.place == Place::Device) {
      queue.copy({destination.address()}, source, bytes);
    } else if (device_ == DeviceKind::Cpu) {
      destination.fill(source.address());
    } else if (destination.tensor.isRowMajor()) {
      queue.copyToHost(destination.address(), source, bytes);
    } else {
      Tensor staged = Tensor::allocate(DType::U8, {bytes});
      queue.copyToHost(staged.mutableData(), source, bytes);
      destination.fill(staged.data());
    }
  }
}

uint32_t Delivery::bufferOf(size_t output) const {
  return program_.outputs[signature_.outputs[output].position]->buffer;
}

}  // namespace kiln::runtime
