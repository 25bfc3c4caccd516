#include "ir/builder.h"

#include "ir/structure.h"
#include "support/progress.h"
#include "sym/bounds.h"

namespace kiln::ir {
namespace {

std::vector<Type> resultTypes(const Op& op, Call& call) {
  if (op.compute != nullptr) return {op.compute(call).type()};
  ensure(!isStructural(op), "a structural operator has no definition");
  Values results;
  if (op.routine != nullptr) {
    results = op.routine(call).outputs;
  } else {
    Builder scratch;
    results = op.expand(scratch, call);
    for (const Node& node : scratch.finish({}, {}).nodes) {
      if (node.is(kRequire)) call.requirements.push_back(requirementOf(node));
    }
  }
  std::vector<Type> types;
  for (const Value& result : results) types.push_back(result->type);
  return types;
}

void checkSize(const Type& type) {
  for (const sym::Expr& size : type.shape) {
    if (sym::rangeOf(size).highest < 0) throw ModelError("gives a negative size: {}", type.toString());
  }
  if (sym::rangeOf(type.elementCount()).lowest > sym::kMaxSize) {
    throw ModelError("gives a tensor too large to exist: {}", type.toString());
  }
}

}  // namespace

Builder::Builder(const Builder* outer) : outer_(outer), origin_(outer != nullptr ? outer->origin_ : "") {}

Values Builder::addMany(const Op& op, Values inputs, Attributes attributes) {
  conform(op, inputs, attributes);
  Call call{inputs, attributes};
  Values outputs;
  for (Type& type : resultTypes(op, call)) {
    checkSize(type);
    outputs.push_back(makeValue(std::move(type)));
  }
  for (const Requirement& requirement : call.requirements) require(requirement);
  append({&op, std::move(inputs), std::move(attributes), outputs, origin_});
  return outputs;
}

Value Builder::add(const Op& op, Values inputs, Attributes attributes) {
  return addMany(op, std::move(inputs), std::move(attributes)).at(0);
}

void Builder::require(const Requirement& requirement) {
  if (hasChecked(requirement.slack) || sym::provesNonNegative(requirement.slack)) return;
  append({.op = &kRequire,
          .attributes = {{"slack", sym::Exprs{requirement.slack}},
                         {"message", requirement.message},
                         {"details", requirement.details}},
          .origin = origin_});
}

sym::Exprs Builder::readSizes(const Value& tensor, sym::Range range) {
  const auto count = tensor->type.elementCount().constant();
  if (tensor->type.dtype != DType::I64 || !count) {
    throw ModelError("needs a fixed number of i64 sizes, not {}", tensor->type.toString());
  }
  sym::Exprs symbols;
  for (int64_t i = 0; i < *count; ++i) symbols.push_back(sym::symbol("size", range));
  append({.op = &kReadSizes, .inputs = {tensor}, .origin = origin_, .defines = symbols});
  return symbols;
}

void Builder::append(Node node) {
  checkpoint();
  if (node.is(kRequire)) checked_.insert(requirementOf(node).slack);
  const Node& added = nodes_.emplace_back(std::move(node));
  for (const Value& output : added.outputs) producers_[output] = &added;
}

const Node* Builder::producer(const Value& value) const {
  const auto found = producers_.find(value);
  if (found != producers_.end()) return found->second;
  return outer_ != nullptr ? outer_->producer(value) : nullptr;
}

bool Builder::hasChecked(const sym::Expr& slack) const {
  return checked_.contains(slack) || (outer_ != nullptr && outer_->hasChecked(slack));
}

Block Builder::finish(Values parameters, Values results) {
  Block block{std::move(parameters),
              {std::make_move_iterator(nodes_.begin()), std::make_move_iterator(nodes_.end())},
              std::move(results)};
  nodes_.clear();
  producers_.clear();
  checked_.clear();
  return block;
}

}  // namespace kiln::ir
