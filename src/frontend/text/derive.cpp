#include "frontend/text/derive.h"

#include <algorithm>

#include "frontend/text/type_parser.h"
#include "ir/control_flow.h"
#include "ir/functions.h"
#include "ir/structure.h"

namespace kiln::frontend::text {
namespace {

using namespace ir;

void expectCount(size_t found, size_t expected, std::string_view what) {
  if (found != expected) throw ModelError("needs {} {}, not {}", expected, what, found);
}

bool defines(const Node& node, const sym::Expr& size) { return std::ranges::count(node.defines, size) > 0; }

bool isConditional(const Node& loop) { return loop.attributes.get<int64_t>("conditional", 0) != 0; }

void checkParts(const Node& node) {
  const bool hasBlock = node.is(kLoop) || node.is(kClosure) || node.is(kRegion);
  expectCount(node.blocks.size(), node.is(kIf) ? 2 : hasBlock ? 1 : 0, "blocks");
  if (node.is(kIf) || node.is(kReadSizes)) expectCount(node.inputs.size(), 1, "input");
  if (node.is(kClosure) || node.is(kRequire)) expectCount(node.inputs.size(), 0, "inputs");
  if (node.is(kApply) && node.inputs.empty()) throw ModelError("needs a function as its first input");
  if (node.is(kRequire)) expectCount(node.attributes.get<sym::Exprs>("slack").size(), 1, "slack");
  if (node.is(kReadSizes) && node.inputs[0]->type.function)
    throw ModelError("needs a tensor, not a function");
}

/// Holds values to types in which the node's own symbols take whatever size they first meet.
void requireTypes(Builder& builder, const Node& node, const Values& values, const Types& types) {
  const sym::Exprs own(node.defines.begin() + (node.is(kLoop) ? 1 : 0), node.defines.end());
  const sym::Substitution sizes = bindSizes({.sizes = own, .parameters = types}, values);
  for (size_t i = 0; i < values.size(); ++i)
    requireType(builder, values[i]->type, substitute(types[i], sizes));
  for (const auto& [symbol, size] : sizes) {
    const auto [lowest, highest] = symbol.asAtom()->range;
    if (lowest > 0) builder.require({size - lowest, "needs a size of at least {}, not {}", {lowest, size}});
    if (highest < sym::kMaxSize) {
      builder.require({highest - size, "needs a size of at most {}, not {}", {highest, size}});
    }
  }
}

/// The type of one trip's part of a stacked output.
Type unstacked(const Node& loop, Type type) {
  const bool isCounted =
      type.rank() > 0 && !isConditional(loop) && type.shape[0] == sym::extentOf(loop.defines[0]);
  if (!isCounted && (type.rank() == 0 || !defines(loop, type.shape[0]))) {
    throw ModelError("gives {}, whose first size is not its number of trips", type.toString());
  }
  type.shape.erase(type.shape.begin());
  return type;
}

void checkLoopBody(Builder& builder, const WrittenNode& written, const Values& parameters,
                   const Values& results) {
  const Node& loop = written.node;
  if (loop.defines.empty()) throw ModelError("needs a number of trips, as in defines(i < 10)");
  const size_t carried = loop.inputs.size();
  expectCount(parameters.size(), carried, "parameters in its block");
  if (results.size() < carried) throw ModelError("needs a next value for each of its {} parameters", carried);
  Types types = typesOf(parameters);
  for (size_t i = carried; written.types && i < results.size(); ++i) {
    types.push_back(unstacked(loop, (*written.types)[i]));
  }
  requireTypes(builder, loop, {results.begin(), results.begin() + std::ssize(types)}, types);
}

/// Text that was printed may hold inputs and attributes that the operator has no use for. Where a default
/// would have to be filled in, the node was not printed, and a strange name is more likely a slip.
void dropUndeclared(Node& node) {
  const Op& op = *node.op;
  const auto isDefaulted = [&](const Parameter& parameter) {
    return (parameter.fallback || parameter.kind == Takes::Axes) && !node.attributes.contains(parameter.name);
  };
  if (std::ranges::any_of(op.attributes, isDefaulted)) return;
  std::erase_if(node.attributes, [&](const auto& entry) { return !op.takes(entry.first); });
  const bool isFixed = op.operands.empty() || !op.operands.back().is(kVariadic);
  if (isFixed && !node.is(Trait::Elementwise))
    node.inputs.resize(std::min(node.inputs.size(), op.operands.size()));
}

void add(Builder& builder, Node node, const Signature* callee) {
  if (!isStructural(*node.op)) {
    builder.addMany(*node.op, node.inputs, node.attributes);
  } else if (node.is(kIf)) {
    addIf(builder, node.inputs[0], std::move(node.blocks[0]), std::move(node.blocks[1]));
  } else if (node.is(kLoop)) {
    addLoop(builder, node.defines[0], node.inputs, std::move(node.blocks[0]), isConditional(node));
  } else if (node.is(kCall)) {
    addCall(builder, calleeOf(node), *callee, node.inputs, givenSizesOf(node));
  } else if (node.is(kFunction)) {
    addFunction(builder, calleeOf(node), *callee, node.inputs, givenSizesOf(node));
  } else if (node.is(kClosure)) {
    addClosure(builder, std::move(node.blocks[0]), node.defines);
  } else if (node.is(kApply)) {
    addApply(builder, node.inputs[0], {node.inputs.begin() + 1, node.inputs.end()});
  } else if (node.is(kRegion)) {
    addRegion(builder, node.inputs, std::move(node.blocks[0]), {});
  } else {
    builder.append(std::move(node));
  }
}

/// Puts the symbols that the text declares in place of those that were made for the node, in order.
void adoptSymbols(Node& node, const sym::Exprs& declared) {
  sym::Substitution renamed;
  auto next = node.defines.begin();
  for (const sym::Expr& symbol : declared) {
    if (defines(node, symbol)) continue;
    next = std::find_if(next, node.defines.end(),
                        [&](const sym::Expr& made) { return std::ranges::count(declared, made) == 0; });
    if (next == node.defines.end()) throw ModelError("has no size for {} to stand for", symbol);
    const sym::Range range = symbol.asAtom()->range;
    if (range.lowest > next->asAtom()->range.lowest || range.highest < next->asAtom()->range.highest) {
      throw ModelError("cannot promise that {} is in that range", symbol);
    }
    *next = renamed[*next] = symbol;
  }
  if (renamed.empty()) return;
  for (Value& output : node.outputs) output = makeValue(substitute(output->type, renamed));
}

/// The limits hold for types that are not written too, or each node could double the length of a size.
void checkShapes(const Values& outputs) {
  try {
    for (const Value& output : outputs) checkShape(output->type);
  } catch (const ModelError& error) {
    throw ModelError("cannot be used here: {}", error.what());
  }
}

Node withTypes(Node node, const Types& types) {
  node.outputs.clear();
  for (const Type& type : types) node.outputs.push_back(makeValue(type));
  return node;
}

/// An `if` or a `loop` may have other types than the builder would choose, and its blocks are held to them.
Node trustTypes(Node node, const Types& types) {
  const Values outputs = withTypes({}, types).outputs;
  const sym::Exprs dimensions = sizesOf(outputs);
  for (const sym::Expr& symbol : std::span(node.defines).subspan(node.is(kLoop) ? 1 : 0)) {
    if (std::ranges::count(dimensions, symbol) == 0)
      throw ModelError("has no size for {} to stand for", symbol);
  }
  node.outputs = outputs;
  return node;
}

}  // namespace

void checkBlock(Builder& builder, const WrittenNode& written, const Values& parameters,
                const Values& results) {
  const Node& node = written.node;
  if (!node.is(kIf) && !node.is(kLoop)) return;
  if (written.types) expectCount(results.size(), written.types->size(), "results from its block");
  if (node.is(kLoop)) checkLoopBody(builder, written, parameters, results);
  if (node.is(kIf) && written.types) requireTypes(builder, node, results, *written.types);
}

Node derive(Builder& builder, WrittenNode written) {
  Node& node = written.node;
  checkParts(node);
  if (node.is(kRequire)) {
    node.attributes.try_emplace("message", "fails a check of its sizes");
    node.attributes.try_emplace("details", sym::Exprs());
  }
  if (node.is(kLoop)) requireTypes(builder, node, node.inputs, typesOf(node.blocks[0].parameters));
  if (written.types && (node.is(kIf) || node.is(kLoop))) return trustTypes(std::move(node), *written.types);

  const sym::Exprs declared = node.defines;
  if (written.types && !isStructural(*node.op)) dropUndeclared(node);
  const Attributes marks = isStructural(*node.op) ? node.attributes : Attributes();
  Builder scratch(&builder);
  add(scratch, std::move(node), written.callee);
  std::vector<Node> nodes = scratch.finish({}, {}).nodes;
  Node derived = std::move(nodes.back());
  nodes.pop_back();
  for (Node& check : nodes) builder.append(std::move(check));
  for (const auto& [name, value] : marks) derived.attributes[name] = value;
  adoptSymbols(derived, declared);

  if (!written.types) {
    checkShapes(derived.outputs);
    return derived;
  }
  for (size_t i = 0; i < std::min(derived.outputs.size(), written.types->size()); ++i) {
    const Type& type = derived.outputs[i]->type;
    if (type != (*written.types)[i])
      throw ModelError("gives {}, not {}", type.toString(), (*written.types)[i].toString());
  }
  return derived.outputs.size() == written.types->size() ? withTypes(std::move(derived), *written.types)
                                                         : derived;
}

}  // namespace kiln::frontend::text
