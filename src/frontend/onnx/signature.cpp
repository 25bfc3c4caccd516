#include "frontend/onnx/signature.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/onnx/model_reader.h"
#include "frontend/onnx/scope.h"

namespace kiln::frontend::onnx {
namespace {

using Declarations = std::vector<const ValueDeclaration*>;

void checkNames(const Declarations& inputs, const ImportOptions& options) {
  std::set<std::string_view> names;
  std::vector<std::string> quoted;
  for (const ValueDeclaration* input : inputs) {
    if (!names.insert(input->name).second)
      throw ModelError("the model has two inputs named {}", quote(input->name));
    quoted.push_back(quote(input->name));
  }
  for (const auto& [name, shape] : options.shapes) {
    if (names.contains(name)) continue;
    throw InputError("a shape is given for {}, but the model's inputs are [{}]", quote(name),
                     fmt::join(quoted, ", "));
  }
}

std::optional<std::vector<Dimension>> givenShape(const ValueDeclaration& input,
                                                 const ImportOptions& options) {
  const auto found = options.shapes.find(std::string(input.name));
  if (found == options.shapes.end()) return std::nullopt;
  if (input.shape && input.shape->size() != found->second.size()) {
    throw InputError("input {} has {} axes, but the shape given for it has {}", quote(input.name),
                     input.shape->size(), found->second.size());
  }
  std::vector<Dimension> shape;
  for (const auto& given : found->second) {
    const auto* size = std::get_if<int64_t>(&given);
    if (size != nullptr && (*size < 0 || *size > sym::kMaxSize)) {
      throw InputError("the shape given for input {} holds the size {}", quote(input.name), *size);
    }
    shape.push_back(size != nullptr ? Dimension{*size} : Dimension{.name = std::get<std::string>(given)});
  }
  return shape;
}

/// What the given shapes make of the model's named dimensions, for the inputs that are given none.
std::map<std::string_view, Dimension> replacedNames(const Declarations& inputs,
                                                    const ImportOptions& options) {
  std::map<std::string_view, Dimension> replaced;
  for (const ValueDeclaration* input : inputs) {
    const auto given = givenShape(*input, options);
    for (size_t axis = 0; given && input->shape && axis < given->size(); ++axis) {
      const Dimension& own = (*input->shape)[axis];
      if (!own.size && !own.name.empty() && own.name != "?") replaced.emplace(own.name, (*given)[axis]);
    }
  }
  return replaced;
}

class InputMaker {
 public:
  InputMaker(const Declarations& inputs, const ImportOptions& options)
      : options_(options), replaced_(replacedNames(inputs, options)) {}

  ir::Type typeOf(const ValueDeclaration& input) {
    if (!input.isTensor) throw ModelError("is not a tensor, as a model's inputs must be");
    ir::Type type{dtypeOf(input.elementType)};
    const auto given = givenShape(input, options_);
    if (!given && !input.shape)
      throw ModelError("has no declared rank\n  hint: give its shape with shapes= or --shape");
    const std::vector<Dimension>& shape = given ? *given : *input.shape;
    if (shape.size() > kMaxRank) throw ModelError("has {} axes, and the limit is {}", shape.size(), kMaxRank);
    double elements = 1;
    for (const Dimension& own : shape) {
      const Dimension& dimension =
          !given && !own.size && replaced_.contains(own.name) ? replaced_.at(own.name) : own;
      type.shape.push_back(sizeOf(dimension, fmt::format("{}_{}", input.name, type.rank())));
      elements *= static_cast<double>(std::max<int64_t>(dimension.size.value_or(1), 1));
    }
    if (elements > sym::kMaxSize) throw ModelError("is too large to exist: {}", type.toString());
    return type;
  }

 private:
  sym::Expr sizeOf(const Dimension& dimension, std::string fallbackName) {
    if (dimension.size) return *dimension.size;
    if (dimension.name.empty() || dimension.name == "?") return sym::size(std::move(fallbackName));
    if (!symbols_.contains(dimension.name)) symbols_[dimension.name] = sym::size(std::string(dimension.name));
    return symbols_.at(dimension.name);
  }

  const ImportOptions& options_;
  std::map<std::string_view, Dimension> replaced_;
  std::map<std::string_view, sym::Expr> symbols_;
};

}  // namespace

ir::Values makeInputs(const Graph& graph, const ImportOptions& options) {
  const Declarations inputs = parametersOf(graph);
  checkNames(inputs, options);
  InputMaker maker(inputs, options);
  ir::Values values;
  for (const ValueDeclaration* input : inputs) {
    try {
      values.push_back(ir::makeValue(maker.typeOf(*input), std::string(input->name)));
    } catch (const ModelError& error) {
      throw ModelError("input {} {}", quote(input->name), error.what());
    }
  }
  return values;
}

}  // namespace kiln::frontend::onnx
