#include "passes/common/cloner.h"

#include <algorithm>

#include "ir/control_flow.h"
#include "ir/functions.h"
#include "ir/structure.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "passes/cleanup/cleanup_passes.h"

namespace kiln::passes {

using namespace ir;

namespace {

bool defines(const Node* node, const sym::Expr& size) {
  return node != nullptr && std::ranges::count(node->defines, size) > 0;
}

/// A function value that a loop only hands from trip to trip need not be carried.
bool isInvariantFunction(const Block& body, size_t position) {
  return position < body.parameters.size() && body.parameters[position]->type.function &&
         body.results[position] == body.parameters[position];
}

/// Throws ModelError if a carried value is certain not to have the size of its parameter.
void checkCarried(const Node& loop) {
  Builder scratch;
  for (size_t i = 0; i < loop.inputs.size(); ++i) {
    const Type& parameter = loop.outputs[i]->type;
    for (Type type : {loop.inputs[i]->type, loop.blocks[0].results[i]->type}) {
      for (int64_t axis = 0; axis < type.rank(); ++axis) {
        if (defines(&loop, parameter.shape[axis])) type.shape[axis] = parameter.shape[axis];
      }
      requireType(scratch, type, parameter);
    }
  }
}

}  // namespace

int64_t nestingOf(const Block& block) {
  int64_t nesting = 0;
  for (const Node& node : block.nodes) {
    for (const Block& inner : node.blocks) nesting = std::max(nesting, 1 + nestingOf(inner));
  }
  return nesting;
}

Block Cloner::copyBody(const Block& body) {
  const Scoped frame(frame_, {});
  Builder builder;
  return builder.finish(body.parameters, splice(builder, body, body.parameters));
}

Function Cloner::copyFunction(const Function& function) {
  const Scoped frame(frame_, {});
  Builder builder;
  const Values results = splice(builder, function.body, function.body.parameters);
  requireResults(builder, function.signature, results);
  return {function.signature, builder.finish(function.body.parameters, results), function.attributes};
}

Block Cloner::copyBlock(const Block& block, const Builder* outer) {
  const Scoped nesting(nesting_, nesting_ + 1);
  Values parameters;
  for (const Value& parameter : block.parameters) parameters.push_back(newValueLike(parameter));
  Builder builder(outer);
  return builder.finish(parameters, splice(builder, block, parameters));
}

Values Cloner::inlineBody(Builder& builder, const Block& body, const Values& arguments,
                          const sym::Substitution& sizes) {
  const Scoped frame(frame_, {.sizes = sizes});
  return transact(builder, [&](Builder& inner) { return splice(inner, body, arguments); });
}

sym::Exprs Cloner::renew(const sym::Exprs& symbols) {
  for (const sym::Expr& symbol : symbols) bind(symbol, symbolLike(symbol));
  return copiesOf(symbols);
}

Values Cloner::splice(Builder& builder, const Block& block, const Values& arguments) {
  const std::string origin = builder.origin();
  for (size_t i = 0; i < block.parameters.size(); ++i) {
    bind(block.parameters[i], fit(builder, arguments.at(i), block.parameters[i]->type));
  }
  for (const Node& node : block.nodes) {
    if (node.is(kKill)) continue;
    builder.setOrigin(node.origin);
    copyNode(node, builder);
  }
  builder.setOrigin(origin);
  return copiesOf(block.results);
}

Values Cloner::transact(Builder& builder, const std::function<Values(Builder&)>& build) {
  Builder inner(&builder);
  Values results = build(inner);
  for (Node& node : inner.finish({}, {}).nodes) builder.append(std::move(node));
  return results;
}

void Cloner::copyNode(const Node& node, Builder& builder) {
  if (node.is(kRequire)) {
    const Requirement old = requirementOf(node);
    builder.require({sym::substitute(old.slack, frame_.sizes), old.message, copiesOf(old.details)});
  } else if (node.is(kReadSizes)) {
    builder.append({.op = node.op,
                    .inputs = copiesOf(node.inputs),
                    .origin = node.origin,
                    .defines = renew(node.defines)});
  } else if (node.is(kLoop)) {
    const Values outputs = copyLoop(node, builder);
    for (size_t i = 0; i < outputs.size(); ++i) bind(node.outputs[i], outputs[i]);
  } else {
    adopt(node, addCopy(node, builder), builder);
  }
}

Values Cloner::addCopy(const Node& node, Builder& builder) {
  Values inputs = copiesOf(node.inputs);
  if (node.is(kIf)) {
    if (inputs[0]->type.elementCount() != 1) inputs[0] = ops::reshape(builder, inputs[0], {});
    Block then = copyBlock(node.blocks[0], &builder);
    return addIf(builder, inputs[0], std::move(then), copyBlock(node.blocks[1], &builder));
  }
  if (node.is(kClosure)) {
    sym::Exprs sizes = renew(node.defines);
    return {addClosure(builder, copyBlock(node.blocks[0], &builder), std::move(sizes))};
  }
  if (node.is(kApply)) return addApply(builder, inputs[0], {inputs.begin() + 1, inputs.end()});
  if (node.is(kCall) || node.is(kFunction)) {
    const Signature& signature = functionNamed(calleeOf(node)).signature;
    sym::Exprs sizes = copiesOf(givenSizesOf(node));
    if (node.is(kCall)) return addCall(builder, calleeOf(node), signature, inputs, std::move(sizes));
    return {addFunction(builder, calleeOf(node), signature, inputs, std::move(sizes))};
  }
  Attributes attributes = node.attributes;
  for (auto& [name, attribute] : attributes) {
    if (auto* exprs = std::get_if<sym::Exprs>(&attribute)) *exprs = copiesOf(*exprs);
  }
  if (!node.is(kRegion)) return builder.addMany(*node.op, std::move(inputs), std::move(attributes));

  const Scoped nesting(nesting_, nesting_ + 1);
  Values parameters;
  for (const Value& input : inputs) parameters.push_back(makeValue(input->type));
  Builder inner(&builder);
  Block body = inner.finish(parameters, splice(inner, node.blocks[0], parameters));
  return addRegion(builder, std::move(inputs), std::move(body), std::move(attributes));
}

Values Cloner::copyLoop(const Node& loop, Builder& builder) {
  const Block& body = loop.blocks[0];
  const sym::Expr& trip = loop.defines[0];
  bind(trip, sym::index(trip.asAtom()->name, sym::substitute(sym::extentOf(trip), frame_.sizes)));
  renew({loop.defines.begin() + 1, loop.defines.end()});
  Node copy{
      .op = &kLoop, .attributes = loop.attributes, .origin = loop.origin, .defines = copiesOf(loop.defines)};

  Values arguments = copiesOf(loop.inputs);
  Values parameters;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (isInvariantFunction(body, i)) continue;
    copy.inputs.push_back(arguments[i]);
    arguments[i] = parameters.emplace_back(newValueLike(body.parameters[i]));
  }
  const Scoped nesting(nesting_, nesting_ + 1);
  Builder inner(&builder);
  Values outputs = splice(inner, body, arguments);
  Values results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (isInvariantFunction(body, i)) continue;
    results.push_back(outputs[i]);
    outputs[i] = copy.outputs.emplace_back(newValueLike(loop.outputs[i]));
  }
  copy.blocks.push_back(inner.finish(std::move(parameters), std::move(results)));
  checkCarried(copy);
  builder.append(std::move(copy));
  return outputs;
}

void Cloner::adopt(const Node& node, const Values& results, Builder& builder) {
  std::set<sym::Expr> open(node.defines.begin(), node.defines.end());
  for (size_t i = 0; i < results.size(); ++i) {
    const Shape& shape = node.outputs.at(i)->type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (open.erase(shape[axis]) == 0) continue;
      const sym::Expr& size = results[i]->type.shape.at(axis);
      const bool mayShow = refines() || defines(builder.producer(results[i]), size);
      bind(shape[axis], mayShow ? size : builder.readSizes(ops::sizes(builder, {size}, {})).front());
    }
  }
  for (size_t i = 0; i < results.size(); ++i)
    bind(node.outputs[i], fit(builder, results[i], node.outputs[i]->type));
}

Values Cloner::callThrough(Builder& builder, const Node& function, const Values& arguments) const {
  Values all = function.inputs;
  all.insert(all.end(), arguments.begin(), arguments.end());
  const std::string& callee = calleeOf(function);
  return addCall(builder, callee, functionNamed(callee).signature, std::move(all), givenSizesOf(function));
}

Value Cloner::fit(Builder& builder, const Value& value, const Type& original) const {
  const Shape shape = copiesOf(original.shape);
  if (value->type.shape == shape) return value;
  if (value->type.rank() == original.rank()) requireType(builder, value->type, {original.dtype, shape});
  return ops::reshape(builder, value, shape);
}

Value Cloner::newValueLike(const Value& value) const {
  return makeValue(substitute(value->type, frame_.sizes), value->name);
}

Value Cloner::copyOf(const Value& value) const {
  const auto found = frame_.values.find(value);
  return found != frame_.values.end() ? found->second : value;
}

Values Cloner::copiesOf(const Values& values) const {
  Values copies;
  for (const Value& value : values) copies.push_back(copyOf(value));
  return copies;
}

Module refineIfPossible(const std::function<Module(OpenSizes)>& pass) {
  try {
    return eliminateDeadCode(pass(OpenSizes::Refine));
  } catch (const ModelError&) {
    return eliminateDeadCode(pass(OpenSizes::Keep));
  }
}

void copyInPlace(Module& module, Cloner& cloner) {
  std::vector<Function*> functions;
  for (auto& [name, function] : module.functions) functions.push_back(&function);
  module.main = cloner.copyBody(module.main);
  for (Function* function : functions) *function = cloner.copyFunction(*function);
}

}  // namespace kiln::passes
