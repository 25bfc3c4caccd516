#include "runtime/signature.h"

#include <fmt/format.h>

#include <algorithm>

#include "format/program_generated.h"
#include "support/error.h"

namespace kiln::runtime {
namespace {

std::vector<Port> describe(const format::ProgramT& program,
                           const std::vector<std::unique_ptr<format::PortT>>& ports) {
  std::vector<Port> described;
  for (const auto& source : ports) {
    Port& port = described.emplace_back(Port{source->name, static_cast<DType>(source->dtype)});
    for (const auto& dimension : source->shape) {
      port.shape.push_back(dimension->name.empty() ? program.sizes[dimension->size] : kVariableSize);
      port.dimensionNames.push_back(dimension->name);
    }
  }
  return described;
}

std::string listInputs(const std::vector<Port>& inputs) {
  if (inputs.empty()) return "the model takes no inputs";
  std::vector<std::string> items;
  for (const Port& port : inputs) items.push_back(fmt::format("{}: {}", quote(port.name), port.typeString()));
  return fmt::format("the model takes {}", fmt::join(items, ", "));
}

bool accepts(const Port& port, const Tensor& tensor) {
  return tensor.dtype() == port.dtype &&
         std::ranges::equal(port.shape, tensor.shape(), [](int64_t expected, int64_t size) {
           return expected == kVariableSize ? size >= 0 : size == expected;
         });
}

}  // namespace

std::string Port::typeString() const {
  std::vector<std::string> sizes = dimensionNames;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != kVariableSize) sizes[axis] = std::to_string(shape[axis]);
  }
  return fmt::format("{}[{}]", shortName(dtype), fmt::join(sizes, ", "));
}

Signature::Signature(const format::ProgramT& program)
    : inputs(describe(program, program.inputs)), outputs(describe(program, program.outputs)) {}

std::vector<Tensor> Signature::arrange(const std::map<std::string, Tensor>& named) const {
  std::vector<Tensor> tensors;
  for (const Port& port : inputs) {
    if (const auto found = named.find(port.name); found != named.end()) tensors.push_back(found->second);
  }
  if (tensors.size() == inputs.size() && named.size() == inputs.size()) return tensors;

  for (const auto& [name, tensor] : named) {
    if (std::ranges::find(inputs, name, &Port::name) != inputs.end()) continue;
    throw InputError("there is no input {}; {}", quote(name), listInputs(inputs));
  }
  for (const Port& port : inputs) {
    if (!named.contains(port.name))
      throw InputError("input {} is missing; {}", quote(port.name), listInputs(inputs));
  }
  return tensors;
}

void Signature::check(std::span<const Tensor> tensors) const {
  if (tensors.size() != inputs.size()) {
    throw InputError("got {} input{}, but {}", tensors.size(), tensors.size() == 1 ? "" : "s",
                     listInputs(inputs));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (accepts(inputs[i], tensors[i])) continue;
    throw InputError("input {} is {}, but the model expects {}", quote(inputs[i].name),
                     tensors[i].typeString(), inputs[i].typeString());
  }
}

}  // namespace kiln::runtime
