#include "ir/verifier.h"

#include <algorithm>
#include <unordered_set>

#include "ir/builder.h"
#include "ir/structure.h"
#include "sym/bounds.h"

namespace kiln::ir {
namespace {

/// What one block defines.
struct Scope {
  const Scope* outer = nullptr;
  std::unordered_set<Value> values;
  std::set<sym::Expr> symbols;

  bool sees(const Value& value) const {
    return values.contains(value) || (outer != nullptr && outer->sees(value));
  }
  bool sees(const sym::Expr& symbol) const {
    return symbols.contains(symbol) || (outer != nullptr && outer->sees(symbol));
  }
};

class Verifier {
 public:
  void verify(const Module& module) {
    Scope scope;
    std::set<std::string> names;
    for (const Value& input : module.inputs()) {
      check(input != nullptr && names.insert(input->name).second, "has two inputs of one name");
      for (const sym::Expr& size : input->type.shape) {
        if (!size.isConstant() && !scope.sees(size)) define(size, scope);
      }
    }
    check(module.outputNames.size() == module.main.results.size(), "does not name each output");
    verifyBlock(module.main, scope);
  }

 private:
  void check(bool holds, std::string_view failure) const {
    if (holds) return;
    if (node_ == nullptr) internalError(fmt::format("the module {}", failure));
    internalError(fmt::format("{} node {} {}", node_->op->name, quote(node_->origin), failure));
  }

  void use(const Value& value, const Scope& scope) const {
    check(value != nullptr && (value->constant || scope.sees(value)), "uses a value that is not in scope");
  }

  void use(const sym::Exprs& exprs, const Scope& scope) const {
    std::set<sym::Expr> symbols;
    for (const sym::Expr& expr : exprs) sym::collectSymbols(expr, symbols);
    for (const sym::Expr& symbol : symbols) {
      if (!scope.sees(symbol)) check(false, fmt::format("uses the symbol {}, which is not in scope", symbol));
    }
  }

  void define(const Value& value, Scope& scope) {
    check(value != nullptr && !value->constant && values_.insert(value).second,
          "defines a value that is not new");
    use(value->type.shape, scope);
    scope.values.insert(value);
  }

  void define(const sym::Expr& symbol, Scope& scope) {
    check(symbol.isSymbol() && symbols_.insert(symbol).second, "defines something other than a new symbol");
    scope.symbols.insert(symbol);
  }

  void verifyBlock(const Block& block, Scope& scope) {
    const Node* owner = node_;
    for (const Value& parameter : block.parameters) define(parameter, scope);
    for (const Node& node : block.nodes) {
      ensure(node.op != nullptr, "a node has no operator");
      node_ = &node;
      try {
        verifyNode(node, scope);
      } catch (const ModelError& error) {
        check(false, error.what());
      }
    }
    node_ = owner;
    for (const Value& result : block.results) use(result, scope);
  }

  void verifyNode(const Node& node, Scope& scope) {
    for (const Value& input : node.inputs) use(input, scope);
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* exprs = std::get_if<sym::Exprs>(&attribute)) use(*exprs, scope);
    }
    if (node.is(kIf)) {
      verifyIf(node, scope);
    } else if (node.is(kLoop)) {
      verifyLoop(node, scope);
    } else if (node.is(kReadSizes)) {
      check(node.inputs.size() == 1 && node.outputs.empty() && node.blocks.empty(), "is malformed");
      const Type& sizes = node.inputs[0]->type;
      check(sizes.dtype == DType::I64 && sizes.elementCount() == std::ssize(node.defines),
            "needs one i64 per symbol");
      for (const sym::Expr& symbol : node.defines) define(symbol, scope);
    } else {
      check(node.blocks.empty() && node.defines.empty(), "has blocks or defines symbols");
      verifyTypes(node);
    }
    for (const Value& output : node.outputs) define(output, scope);
  }

  void verifyTypes(const Node& node) const {
    Values expected;
    if (node.is(kRequire)) {
      check(node.inputs.empty() && node.attributes.get<sym::Exprs>("slack").size() == 1, "is malformed");
      requirementOf(node);
    } else {
      expected = Builder().addMany(*node.op, node.inputs, node.attributes);
    }
    check(expected.size() == node.outputs.size(), "has the wrong number of outputs");
    for (size_t i = 0; i < expected.size(); ++i) {
      if (node.outputs[i]->type != expected[i]->type) mismatch(node.outputs[i]->type, expected[i]->type);
    }
  }

  void mismatch(const Type& found, const Type& expected) const {
    check(false, fmt::format("has {} in place of {}", found.toString(), expected.toString()));
  }

  /// Sizes that are written differently may be equal by a run-time check, so only a proof tells them apart.
  void checkFlows(const Type& from, const Type& to) const {
    const auto mayAgree = [](const sym::Expr& a, const sym::Expr& b) {
      return !sym::provesLess(a, b) && !sym::provesLess(b, a);
    };
    if (from.dtype != to.dtype || !std::ranges::equal(from.shape, to.shape, mayAgree)) mismatch(from, to);
  }

  void checkCondition(const Values& inputs) const {
    check(!inputs.empty() && inputs[0]->type.dtype == DType::Bool &&
              !sym::provesLess(1, inputs[0]->type.elementCount()),
          "needs one bool as its condition");
  }

  void verifyIf(const Node& node, Scope& scope) {
    check(node.inputs.size() == 1 && node.blocks.size() == 2, "is malformed");
    checkCondition(node.inputs);
    for (const Block& branch : node.blocks) {
      check(branch.parameters.empty() && branch.results.size() == node.outputs.size(), "is malformed");
      Scope inner{&scope};
      verifyBlock(branch, inner);
      for (size_t i = 0; i < node.outputs.size(); ++i)
        checkFlows(branch.results[i]->type, node.outputs[i]->type);
    }
    for (const sym::Expr& symbol : node.defines) define(symbol, scope);
  }

  void verifyLoop(const Node& node, Scope& scope) {
    check(node.blocks.size() == 1 && !node.defines.empty(), "is malformed");
    const Block& body = node.blocks[0];
    const size_t carried = node.inputs.size();
    check(body.parameters.size() == carried && body.results.size() == node.outputs.size() &&
              carried <= node.outputs.size(),
          "is malformed");
    if (node.attributes.get<int64_t>("conditional", 0) != 0) checkCondition(node.inputs);
    use(sym::Exprs{sym::extentOf(node.defines[0])}, scope);
    for (const sym::Expr& symbol : std::span(node.defines).subspan(1)) define(symbol, scope);
    Scope inner{&scope};
    define(node.defines[0], inner);
    verifyBlock(body, inner);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      Type result = body.results[i]->type;
      const Type& output = node.outputs[i]->type;
      if (i < carried) {
        checkFlows(node.inputs[i]->type, output);
        if (output != body.parameters[i]->type) mismatch(output, body.parameters[i]->type);
      } else {
        result.shape.insert(result.shape.begin(), output.shape.empty() ? 0 : output.shape.front());
      }
      // A size that the loop defines takes whatever value the result has.
      for (int64_t axis = 0; axis < std::min(result.rank(), output.rank()); ++axis) {
        if (std::ranges::count(node.defines, output.shape[axis]) > 0) result.shape[axis] = output.shape[axis];
      }
      checkFlows(result, output);
    }
  }

  const Node* node_ = nullptr;
  std::unordered_set<Value> values_;
  std::set<sym::Expr> symbols_;
};

}  // namespace

void verify(const Module& module) { Verifier().verify(module); }

}  // namespace kiln::ir
