#include "cli/inputs.h"

#include <unistd.h>

#include <algorithm>
#include <random>

#include "cli/npy.h"
#include "cli/shapes.h"
#include "support/element.h"

namespace kiln::cli {
namespace {

using runtime::Port;
using runtime::Signature;
using NamedTensors = std::map<std::string, Tensor>;

/// Both names and paths can hold '=', so the model's own names are tried first.
std::optional<std::string> nameIn(const std::string& argument, const Signature& signature) {
  std::optional<std::string> longest;
  for (const Port& port : signature.inputs) {
    if (argument.starts_with(port.name + "=") && (!longest || port.name.size() > longest->size()))
      longest = port.name;
  }
  const size_t equals = argument.find('=');
  if (longest || equals == std::string::npos || access(argument.c_str(), F_OK) == 0) return longest;
  return argument.substr(0, equals);
}

NamedTensors readArgument(const std::string& argument, const Signature& signature) {
  const std::optional<std::string> name = nameIn(argument, signature);
  const std::string path = name ? argument.substr(name->size() + 1) : argument;
  NamedTensors tensors = readTensors(path);
  if (name) {
    if (tensors.size() == 1) return {{*name, tensors.begin()->second}};
    if (tensors.contains(*name)) return {{*name, tensors.at(*name)}};
    throw InputError("{} holds {} arrays, and none is named {}", quote(path), tensors.size(), quote(*name));
  }
  if (tensors.size() == 1 && signature.inputs.size() == 1)
    return {{signature.inputs[0].name, tensors.begin()->second}};
  if (tensors.contains("")) {
    throw InputError("the model has {} inputs, so say which one {} is: --input NAME=FILE",
                     signature.inputs.size(), quote(path));
  }
  return tensors;
}

NamedTensors readInputs(const Signature& signature, const std::vector<std::string>& arguments) {
  NamedTensors inputs;
  for (const std::string& argument : arguments) {
    for (const auto& [name, tensor] : readArgument(argument, signature)) {
      if (!inputs.emplace(name, tensor).second) throw InputError("input {} is given twice", quote(name));
    }
  }
  return inputs;
}

/// Integers are 0 or 1, which serve as indices, tokens and masks alike.
Tensor randomTensor(DType dtype, const Tensor::Dims& shape, std::mt19937& random) {
  Tensor tensor = Tensor::allocate(dtype, shape);
  std::normal_distribution<double> normal;
  std::byte* const end = tensor.mutableData() + tensor.byteCount();
  for (std::byte* at = tensor.mutableData(); at != end; at += byteSize(dtype)) {
    writeFloat(dtype, at, isFloat(dtype) ? normal(random) : static_cast<double>(random() % 2));
  }
  return tensor;
}

std::map<std::string, Tensor::Dims> parseFixedShapes(const std::vector<std::string>& arguments) {
  std::map<std::string, Tensor::Dims> shapes;
  for (const auto& [name, dimensions] : parseShapes(arguments)) {
    Tensor::Dims& shape = shapes[name];
    for (const auto& dimension : dimensions) {
      if (!std::holds_alternative<int64_t>(dimension))
        throw UsageError("--shape of {} must give numbers here", quote(name));
      shape.push_back(std::get<int64_t>(dimension));
    }
  }
  return shapes;
}

/// A variable dimension has the size that --shape gives it in any input, and otherwise 1.
NamedTensors randomInputs(const Signature& signature, const ExecutionArguments& arguments) {
  const auto shapes = parseFixedShapes(arguments.shapes);
  NamedTensors inputs;
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, shape] : shapes) {
    const auto port = std::ranges::find(signature.inputs, name, &Port::name);
    if (port == signature.inputs.end()) return {{name, {}}};  // Signature::arrange has the message for this.
    for (size_t axis = 0; axis < std::min(shape.size(), port->shape.size()); ++axis)
      sizes[port->dimensionNames[axis]] = shape[axis];
  }
  std::mt19937 random(arguments.seed);
  for (const Port& port : signature.inputs) {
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

}  // namespace

std::vector<Tensor> gatherInputs(const Signature& signature, const ExecutionArguments& arguments) {
  return signature.arrange(arguments.inputs.empty() ? randomInputs(signature, arguments)
                                                    : readInputs(signature, arguments.inputs));
}

}  // namespace kiln::cli
