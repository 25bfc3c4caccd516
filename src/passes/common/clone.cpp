#include "passes/common/clone.h"

#include <unordered_set>

#include "ir/functions.h"
#include "ir/structure.h"
#include "passes/common/cloner.h"

namespace kiln::passes {

using namespace ir;

namespace {

class CaptureFinder {
 public:
  explicit CaptureFinder(const sym::Exprs& ownSizes) : knownSymbols_(ownSizes.begin(), ownSizes.end()) {}

  Captures find(const Block& block) {
    visit(block);
    return std::move(captures_);
  }

 private:
  void visit(const Block& block) {
    define(block.parameters);
    for (const Node& node : block.nodes) {
      use(node.inputs);
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* exprs = std::get_if<sym::Exprs>(&attribute)) use(Type{.shape = *exprs});
      }
      if (node.is(kLoop)) use(Type{.shape = {sym::extentOf(node.defines[0])}});
      knownSymbols_.insert(node.defines.begin(), node.defines.end());
      for (const Block& inner : node.blocks) visit(inner);
      define(node.outputs);
    }
    use(block.results);
  }

  void define(const Values& values) {
    knownValues_.insert(values.begin(), values.end());
    for (const Value& value : values) use(value->type);
  }

  void use(const Values& values) {
    for (const Value& value : values) {
      if (value->constant || !knownValues_.insert(value).second) continue;
      captures_.values.push_back(value);
      use(value->type);
    }
  }

  void use(const Type& type) {
    std::set<sym::Expr> symbols;
    collectSymbols(type, symbols);
    for (const sym::Expr& symbol : symbols) {
      if (knownSymbols_.insert(symbol).second) captures_.sizes.push_back(symbol);
    }
  }

  std::unordered_set<Value> knownValues_;
  std::set<sym::Expr> knownSymbols_;
  Captures captures_;
};

}  // namespace

Block cloneBlock(const Module& module, const Block& block) {
  return Cloner(module, OpenSizes::Keep).copyBlock(block, nullptr);
}

Function cloneFunction(const Module& module, const Function& function) {
  Cloner cloner(module, OpenSizes::Keep);
  const Signature signature = substitute(function.signature, {});
  Values parameters;
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    parameters.push_back(makeValue(signature.parameters[i], function.body.parameters.at(i)->name));
  }
  Builder builder;
  const Values results = cloner.inlineBody(builder, function.body, parameters,
                                           bindSizes(function.signature, {}, signature.sizes));
  requireResults(builder, signature, results);
  return {signature, builder.finish(parameters, results), function.attributes};
}

Values inlineBlock(Builder& builder, const Module& module, const Block& block, const Values& arguments,
                   const sym::Substitution& sizes) {
  return Cloner(module, OpenSizes::Keep).inlineBody(builder, block, arguments, sizes);
}

Captures capturesOf(const Block& block, const sym::Exprs& ownSizes) {
  return CaptureFinder(ownSizes).find(block);
}

Function outline(const Module& module, const Block& block, const Captures& captures,
                 const sym::Exprs& ownSizes) {
  Block closed = block;
  closed.parameters.insert(closed.parameters.begin(), captures.values.begin(), captures.values.end());
  sym::Exprs sizes = captures.sizes;
  sizes.insert(sizes.end(), ownSizes.begin(), ownSizes.end());
  Cloner cloner(module, OpenSizes::Keep);
  sizes = cloner.renew(sizes);
  Block body = cloner.copyBlock(closed, nullptr);
  return {inferSignature(body, std::move(sizes)), std::move(body)};
}

std::string unusedFunctionName(const Module& module, const std::string& stem) {
  std::string name = stem;
  for (int64_t number = 1; module.functions.contains(name); ++number)
    name = fmt::format("{}_{}", stem, number);
  return name;
}

}  // namespace kiln::passes
