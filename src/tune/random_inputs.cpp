#include "tune/random_inputs.h"

#include <algorithm>
#include <random>

#include "support/element.h"

namespace kiln::tune {
namespace {

Tensor randomTensor(DType dtype, const Tensor::Dims& shape, std::mt19937& random) {
  Tensor tensor = Tensor::allocate(dtype, shape);
  std::normal_distribution<double> normal;
  std::byte* const end = tensor.mutableData() + tensor.byteCount();
  for (std::byte* at = tensor.mutableData(); at != end; at += byteSize(dtype)) {
    writeFloat(dtype, at, isFloat(dtype) ? normal(random) : static_cast<double>(random() % 2));
  }
  return tensor;
}

}  // namespace

std::map<std::string, Tensor> randomInputs(const runtime::Signature& signature,
                                           const std::map<std::string, Tensor::Dims>& shapes, uint32_t seed) {
  std::map<std::string, Tensor> inputs;
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, shape] : shapes) {
    const auto port = std::ranges::find(signature.inputs, name, &runtime::Port::name);
    if (port == signature.inputs.end()) return {{name, {}}};  // Signature::arrange has the message for this.
    for (size_t axis = 0; axis < std::min(shape.size(), port->shape.size()); ++axis)
      sizes[port->dimensionNames[axis]] = shape[axis];
  }
  std::mt19937 random(seed);
  for (const runtime::Port& port : signature.inputs) {
    Tensor::Dims shape = port.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == runtime::kVariableSize)
        shape[axis] = sizes.emplace(port.dimensionNames[axis], 1).first->second;
    }
    inputs[port.name] =
        randomTensor(port.dtype, shapes.contains(port.name) ? shapes.at(port.name) : shape, random);
  }
  return inputs;
}

}  // namespace kiln::tune
