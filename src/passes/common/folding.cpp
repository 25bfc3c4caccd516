#include "passes/common/folding.h"

#include <algorithm>
#include <unordered_set>

#include "eval/evaluate.h"
#include "ir/structure.h"
#include "ops/movement/concat.h"
#include "ops/quantization/quantize.h"
#include "passes/common/call_graph.h"
#include "passes/common/rewriter.h"
#include "passes/regions/regions.h"
#include "sym/bounds.h"

namespace kiln::passes {

using namespace ir;

namespace {

/// A longer formula keeps its name, or formulas that are built on each other could double at every step.
constexpr size_t kMaxSizeAtoms = 8;

/// For values of fixed size.
int64_t distinctBytes(const Values& values) {
  int64_t bytes = 0;
  for (const Value& value : std::unordered_set(values.begin(), values.end())) {
    bytes += value->type.elementCount().offset() * byteSize(value->type.dtype);
  }
  return bytes;
}

std::optional<sym::Exprs> knownElements(const Value& tensor, const Builder& builder) {
  if (tensor->constant) {
    const Integers elements = tensor->constant->toIntegers();
    return sym::Exprs(elements.begin(), elements.end());
  }
  const Node* producer = builder.producer(tensor);
  if (producer == nullptr || !producer->is(ops::kSizes)) return std::nullopt;
  return producer->attributes.get<sym::Exprs>("values");
}

bool canStandFor(const sym::Expr& size, const sym::Expr& symbol) {
  const sym::Range has = sym::rangeOf(size);
  const sym::Range needs = symbol.asAtom()->range;
  return sym::countAtoms(size) <= kMaxSizeAtoms && has.lowest >= needs.lowest && has.highest <= needs.highest;
}

void refineSignature(Function& function) {
  Signature& signature = function.signature;
  const auto isKnown = [&](const sym::Expr& size) {
    std::set<sym::Expr> symbols;
    sym::collectSymbols(size, symbols);
    for (const sym::Expr& own : signature.sizes) symbols.erase(own);
    return symbols.empty();
  };
  sym::Substitution known;
  for (size_t i = 0; i < signature.results.size(); ++i) {
    const Shape& declared = signature.results[i].shape;
    const Shape& found = function.body.results[i]->type.shape;
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      if (isKnown(found[axis]) && std::erase(signature.resultSizes, declared[axis]) > 0) {
        known[declared[axis]] = found[axis];
      }
    }
  }
  signature.results = substitute(signature.results, known);
}

}  // namespace

Values foldedOutputs(const Node& node) {
  if (!eval::isConstant(node) || ops::dequantizesWeights(node)) return {};
  if (distinctBytes(node.outputs) > std::max(kSmallConstantBytes, distinctBytes(node.inputs))) return {};
  try {
    Values constants;
    for (Tensor& tensor : eval::evaluateConstant(node)) constants.push_back(makeConstant(std::move(tensor)));
    return constants;
  } catch (const InputError&) {
    return {};  // The node may be in a branch that is never taken.
  }
}

void FoldingCloner::copyNode(const Node& node, Builder& builder) {
  if (node.is(kReadSizes) && refines() && resolveSizes(node, builder)) return;
  const Scoped handedOver(isHandedOver_, isHandedOver_ || isBackendRegion(node));
  Cloner::copyNode(node, builder);
  if (isHandedOver_) return;
  const auto isSmall = [&](const Value& output) {
    return copyOf(output)->type.elementCount().offset() <= mostElements_;
  };
  if (isStructural(*node.op) || node.outputs.empty() || !std::ranges::all_of(node.outputs, isSmall)) return;
  const Node* copy = builder.producer(copyOf(node.outputs[0]));
  if (copy->outputs != copiesOf(node.outputs)) return;
  const Values constants = foldedOutputs(*copy);
  for (size_t i = 0; i < constants.size(); ++i) bind(node.outputs[i], constants[i]);
}

bool FoldingCloner::resolveSizes(const Node& node, const Builder& builder) {
  const std::optional<sym::Exprs> sizes = knownElements(copyOf(node.inputs[0]), builder);
  if (!sizes || !std::ranges::equal(*sizes, node.defines, canStandFor)) return false;
  for (size_t i = 0; i < sizes->size(); ++i) bind(node.defines[i], (*sizes)[i]);
  return true;
}

void refineInPlace(Module& module, Cloner& cloner) {
  const CallOrder order = callOrderOf(module);
  for (const std::string& name : order.calleesFirst) {
    Function& function = module.functions.at(name);
    if (function.attributes.contains("backend")) continue;
    function = cloner.copyFunction(function);
    if (cloner.refines() && !order.recursive.contains(name)) refineSignature(function);
  }
  module.main = cloner.copyBody(module.main);
}

}  // namespace kiln::passes
