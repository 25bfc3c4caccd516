#include "driver/region_module.h"

#include <algorithm>

#include "ir/attachments.h"
#include "ir/functions.h"
#include "ir/structure.h"
#include "passes/common/call_graph.h"
#include "passes/common/clone.h"

namespace kiln::driver {
namespace {

using namespace ir;

constexpr int64_t kMostElementsInText = 16;

Value inputAfter(const Values& inputs, Type type) {
  return makeValue(std::move(type), fmt::format("input_{}", inputs.size()));
}

/// A dimension of a model's input is a number or a bare symbol, so each formula gets a symbol of its own.
Values inputsFor(const Values& parameters) {
  Values inputs;
  sym::Substitution symbols;
  for (const Value& parameter : parameters) {
    Type type = parameter->type;
    if (type.function) throw ModelError("it takes a function, which no back end can");
    for (sym::Expr& size : type.shape) {
      if (size.isConstant() || size.isSymbol()) continue;
      size = symbols.try_emplace(size, sym::size(fmt::format("size_{}", symbols.size()))).first->second;
    }
    inputs.push_back(inputAfter(inputs, std::move(type)));
  }
  return inputs;
}

/// By the name of each new symbol. Names are quoted, since they may hold any character.
std::map<std::string, std::string> formulasOf(const Values& parameters, const Values& inputs) {
  std::map<std::string, std::string> formulas;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < inputs[i]->type.shape.size(); ++axis) {
      const sym::Expr& formula = parameters[i]->type.shape[axis];
      const sym::Expr& size = inputs[i]->type.shape[axis];
      if (formula == size) continue;
      std::set<sym::Expr> symbols;
      sym::collectSymbols(formula, symbols);
      std::map<sym::Expr, std::string> names;
      for (const sym::Expr& symbol : symbols) names[symbol] = quote(sym::toString(symbol));
      formulas[sym::toString(size)] = sym::toString(formula, names);
    }
  }
  return formulas;
}

bool namesSizes(const Node& node) {
  return isStructural(*node.op) || node.is(kRequire) || !node.defines.empty() ||
         std::ranges::any_of(node.attributes, [](const auto& entry) {
           const auto* sizes = std::get_if<sym::Exprs>(&entry.second);
           return sizes != nullptr && !std::ranges::all_of(*sizes, &sym::Expr::isConstant);
         });
}

/// The same nodes and no others, typed by the new inputs. Nothing if they rely on what the formulas were.
std::optional<Block> retyped(const Block& body, const Values& inputs) {
  if (std::ranges::any_of(body.nodes, namesSizes)) return std::nullopt;
  std::unordered_map<Value, Value> copies;
  const auto bind = [&](const Values& originals, const Values& values) {
    for (size_t i = 0; i < values.size(); ++i) copies[originals.at(i)] = values[i];
  };
  const auto copiesOf = [&](Values values) {
    for (Value& value : values) value = value->constant ? value : copies.at(value);
    return values;
  };
  bind(body.parameters, inputs);
  Builder builder;
  try {
    for (const Node& node : body.nodes) {
      builder.setOrigin(node.origin);
      bind(node.outputs, builder.addMany(*node.op, copiesOf(node.inputs), node.attributes));
    }
  } catch (const ModelError&) {
    return std::nullopt;
  }
  Block copy = builder.finish(inputs, copiesOf(body.results));
  if (!std::ranges::equal(copy.nodes, body.nodes, {}, &Node::op, &Node::op)) return std::nullopt;
  return copy;
}

/// Inlining ties each new symbol to its formula with a reshape, which the back end may not have claimed.
Block bodyOn(const Module& module, const Block& body, const Values& inputs) {
  const auto shapeOf = [](const Value& value) { return value->type.shape; };
  if (!std::ranges::equal(inputs, body.parameters, {}, shapeOf, shapeOf)) {
    if (std::optional<Block> plain = retyped(body, inputs)) return std::move(*plain);
  }
  Builder builder;
  return builder.finish(inputs, passes::inlineBlock(builder, module, body, inputs));
}

class Lifter {
 public:
  explicit Lifter(LiftedModule& lifted) : lifted_(lifted) {}

  void lift(Block& block) {
    for (Node& node : block.nodes) {
      lift(node.inputs);
      for (Block& inner : node.blocks) lift(inner);
    }
    lift(block.results);
  }

 private:
  void lift(Values& values) {
    for (Value& value : values) {
      if (!value->constant || value->constant->elementCount() <= kMostElementsInText) continue;
      Value& input = inputs_[value];
      if (!input) {
        Values& inputs = lifted_.module.main.parameters;
        input = inputs.emplace_back(inputAfter(inputs, value->type));
        lifted_.constants.push_back(*value->constant);
      }
      value = input;
    }
  }

  LiftedModule& lifted_;
  std::unordered_map<Value, Value> inputs_;
};

}  // namespace

RegionModule regionModule(const Module& module, const Function& function) {
  const Values inputs = inputsFor(function.body.parameters);
  RegionModule region{{bodyOn(module, function.body, inputs)}};

  Block& main = region.module.main;
  region.extraSizes = passes::capturesOf(main, sizesOf(inputs)).sizes;
  for (const sym::Expr& size : region.extraSizes)
    main.parameters.push_back(inputAfter(main.parameters, {DType::F32, {0, size}}));
  for (size_t i = 0; i < main.results.size(); ++i)
    region.module.outputNames.push_back(fmt::format("output_{}", i));
  for (const std::string& name : passes::reachableFrom(module, passes::functionsUsedIn(main)))
    region.module.functions[name] = passes::cloneFunction(module, module.functions.at(name));
  if (auto formulas = formulasOf(function.body.parameters, inputs); !formulas.empty())
    region.module = withAttachments(std::move(region.module), {.metadata = std::move(formulas)});
  return region;
}

LiftedModule liftConstants(const Module& module) {
  LiftedModule lifted{module};
  Lifter(lifted).lift(lifted.module.main);
  return lifted;
}

}  // namespace kiln::driver
