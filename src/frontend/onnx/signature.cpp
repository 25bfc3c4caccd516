#include "frontend/onnx/signature.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "frontend/onnx/model_reader.h"
#include "frontend/onnx/scope.h"

namespace kiln::frontend::onnx {
namespace {

using Given = std::variant<int64_t, std::string>;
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

/// What exporters write for a size that has no name.
bool isPlaceholder(std::string_view name) {
  static constexpr std::array kWords{"", "?", "*", "-1", "None", "none", "unk", "unk__", "unknown"};
  return std::ranges::count(kWords, name) > 0;
}

/// What the given shapes make of the model's named dimensions, for the inputs that are given none. A name
/// that is given two sizes stands for neither.
std::map<std::string_view, Dimension> replacedNames(const Declarations& inputs,
                                                    const ImportOptions& options) {
  std::map<std::string_view, Dimension> replaced;
  std::set<std::string_view> ambiguous;
  for (const ValueDeclaration* input : inputs) {
    const auto given = givenShape(*input, options);
    for (size_t axis = 0; given && input->shape && axis < given->size(); ++axis) {
      const Dimension& own = (*input->shape)[axis];
      if (own.size || isPlaceholder(own.name)) continue;
      const Dimension& first = replaced.emplace(own.name, (*given)[axis]).first->second;
      if (first.size != (*given)[axis].size || first.name != (*given)[axis].name) ambiguous.insert(own.name);
    }
  }
  for (const std::string_view name : ambiguous) replaced.erase(name);
  return replaced;
}

/// Puts `name` at `axis` if that has the batch size, or else where a 1 became it, as in an LSTM's state.
void nameBatchAxis(const std::vector<Dimension>& declared, size_t axis, const Given& batch, const Given& name,
                   std::vector<Given>& given) {
  if (axis >= given.size() || given[axis] != batch || declared[axis].size.value_or(1) != 1) {
    for (axis = 0; axis < given.size() && (given[axis] != batch || declared[axis].size != 1);) ++axis;
  }
  if (axis < given.size()) given[axis] = name;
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
      Dimension dimension = own;
      if (!given && isPlaceholder(own.name)) dimension.name = "";
      if (!given && !own.size && replaced_.contains(own.name)) dimension = replaced_.at(own.name);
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

std::optional<BatchRequest> findBatchRequest(const Graph& graph, const ImportOptions& options, size_t axis) {
  const Declarations inputs = parametersOf(graph);
  const auto changes = [&](const ValueDeclaration* input) {
    const auto given = givenShape(*input, options);
    return given && input->shape && axis < given->size() && (*input->shape)[axis].size == 1 &&
           (*given)[axis].size != 1;
  };
  const auto first = std::ranges::find_if(inputs, changes);
  if (first == inputs.end()) return std::nullopt;

  const Given batch = options.shapes.at(std::string((*first)->name))[axis];
  BatchRequest request{options, static_cast<size_t>(first - inputs.begin()), axis};
  if (const auto* size = std::get_if<int64_t>(&batch)) request.size = *size;
  // A symbol that is named as the number reads naturally in messages.
  const Given name = request.size ? std::to_string(*request.size) : batch;
  if (name == Given("") || name == Given("?"))
    throw InputError("the changed batch size needs a number or a name");
  for (const ValueDeclaration* input : inputs) {
    const auto found = request.symbolic.shapes.find(std::string(input->name));
    if (found == request.symbolic.shapes.end() || !input->shape) continue;
    if (changes(input) && found->second[axis] != batch) {
      throw InputError("inputs {} and {} are given different batch sizes", quote((*first)->name),
                       quote(input->name));
    }
    nameBatchAxis(*input->shape, axis, batch, name, found->second);
  }
  return request;
}

std::string changedShapeHint(const Graph& graph, const ImportOptions& options) {
  for (const ValueDeclaration* input : parametersOf(graph)) {
    const auto given = givenShape(*input, options);
    if (!given || !input->shape) continue;
    const auto keeps = [](const Dimension& own, const Dimension& other) {
      return !own.size || own.size == other.size;
    };
    if (std::ranges::equal(*input->shape, *given, keeps)) continue;
    std::vector<std::string> sizes;
    for (const Dimension& own : *input->shape) sizes.push_back(own.size ? std::to_string(*own.size) : "?");
    return fmt::format("\n  hint: input {} was changed from [{}], and the model may have that shape built in",
                       quote(input->name), fmt::join(sizes, ", "));
  }
  return "";
}

}  // namespace kiln::frontend::onnx
