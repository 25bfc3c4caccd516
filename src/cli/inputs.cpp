#include "cli/inputs.h"

#include <filesystem>

#include "cli/npy.h"
#include "cli/shapes.h"
#include "support/protected_files.h"
#include "tune/random_inputs.h"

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
  std::error_code ignored;
  if (longest || equals == std::string::npos || std::filesystem::exists(argument, ignored)) return longest;
  return argument.substr(0, equals);
}

NamedTensors readArgument(const std::string& argument, const Signature& signature) {
  const std::optional<std::string> name = nameIn(argument, signature);
  const std::string path = name ? argument.substr(name->size() + 1) : argument;
  ProtectedFiles::add(path);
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

}  // namespace

std::vector<Tensor> gatherInputs(const Signature& signature, const ExecutionArguments& arguments) {
  return signature.arrange(
      arguments.inputs.empty()
          ? tune::randomInputs(signature, parseFixedShapes(arguments.shapes), arguments.seed)
          : readInputs(signature, arguments.inputs));
}

}  // namespace kiln::cli
