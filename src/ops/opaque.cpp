#include "ops/opaque.h"

#include "ops/common/operands.h"
#include "ops/common/statements.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;

namespace {

DType takeDType(std::string_view& list) {
  const std::string_view name = list.substr(0, list.find(','));
  list.remove_prefix(std::min(name.size() + 1, list.size()));
  const std::optional<DType> dtype = parseDType(name);
  if (!dtype) throw ModelError("needs a dtype for each output, not {}", quote(name));
  return *dtype;
}

/// The routine has outputs and no body, so nothing may run it.
Routine defineOpaque(Call& call) {
  const auto& name = call.attributes.get<std::string>("operator");
  if (call.attributes.get<std::string>("node").empty()) throw ModelError("lacks its {} node", quote(name));
  std::string_view dtypes = call.attributes.get<std::string>("dtypes");
  const auto& sizes = call.attributes.get<sym::Exprs>("sizes");
  requireSizes(call, sizes);
  Routine routine;
  auto next = sizes.begin();
  for (const int64_t rank : call.attributes.get<Integers>("ranks")) {
    if (rank < 0 || rank > sizes.end() - next) throw ModelError("lacks the sizes for the rank {}", rank);
    addOutput(routine, Type{takeDType(dtypes), {next, next + rank}});
    next += rank;
  }
  if (routine.outputs.empty() || next != sizes.end() || !dtypes.empty()) {
    throw ModelError("needs a dtype, a rank and that many sizes for each output");
  }
  return routine;
}

}  // namespace

const Op kOpaque{
    .name = "opaque",
    .doc =
        "A model's node that has no meaning here, kept for an external back end, which reads `node`, `opset` "
        "and `measures`. Messages call it `operator`. Its outputs have the `dtypes`, with commas between "
        "them, and the `ranks`; `sizes` holds all their dimensions in a row.",
    .operands = {{"inputs", kVariadic | kOptional}},
    .attributes = {{"operator", Takes::Text},
                   {"node", Takes::Text},
                   {"opset", Takes::Integer, kOptional},
                   {"measures", Takes::Flag, kOptional},
                   {"dtypes", Takes::Text},
                   {"ranks", Takes::Integers},
                   {"sizes", Takes::Sizes}},
    .traits = Trait::NeedsRounding | Trait::Internal,
    .routine = defineOpaque};

extern const Family kOpaqueNodes{"Other", {&kOpaque}};

void UnsupportedOperators::add(const std::string& name, const std::string& node) {
  Uses& uses = uses_.try_emplace(name, Uses{node}).first->second;
  uses.lastNode = node;
  ++uses.count;
}

void UnsupportedOperators::add(const Node& node) {
  if (!node.is(kOpaque)) return;
  const auto& name = node.attributes.get<std::string>("operator");
  // A model's node becomes two if the sizes of its outputs have to be measured first.
  if (!uses_.contains(name) || uses_.at(name).lastNode != node.origin) add(name, node.origin);
}

void UnsupportedOperators::refuse(std::string_view hint) const {
  if (uses_.empty()) return;
  std::string message =
      uses_.size() == 1 ? "the model uses an operator that is not supported:"
                        : fmt::format("the model uses {} operators that are not supported:", uses_.size());
  for (const auto& [name, uses] : uses_) {
    message += fmt::format("\n  {} in node {}", quote(name), quote(uses.firstNode));
    if (uses.count > 1) message += fmt::format(" and {} more", uses.count - 1);
  }
  throw ModelError("{}\n  hint: {}", message, hint);
}

}  // namespace kiln::ops
