#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "frontend/onnx_import.h"
#include "ir/structure.h"

// Exporters give one name to unrelated axes, so a name in a model is only a hint. Axes of one name share a
// symbol if the model, imported with a symbol for each, checks that they are equal.

namespace kiln::frontend::onnx {

/// The equalities that a module checks, solved for its symbols as far as they can be.
class SizeEquations {
 public:
  /// `named` gives the symbol that each axis would have by its name.
  SizeEquations(const ir::Module& module, sym::Substitution named) : named_(std::move(named)) {
    std::set<sym::Expr> slacks;
    ir::forEachNode(module, [&](const ir::Node& node) {
      if (!node.is(ir::kRequire)) return;
      const sym::Expr slack = ir::requirementOf(node).slack;
      if (slacks.insert(slack).second && slacks.contains(-slack)) equations_.push_back(slack);
    });
    // One equation may become solvable through a later one.
    for (int round = 0; round < 2; ++round) {
      for (const sym::Expr& zero : equations_) {
        if (!pairNamesakes(solve(zero))) isolateSymbol(solve(zero));
      }
    }
  }

  /// The same for sizes that are known to be equal.
  sym::Expr solve(const sym::Expr& size) const { return sym::substitute(size, solved_); }

 private:
  /// Keeps solutions from growing with each substitution.
  static constexpr size_t kMaxSolutionAtoms = 8;
  /// Divides by common strides, and is under common limits.
  static constexpr int64_t kUsualSize = 64;

  /// h / 2 = h' / 2 or min(n, 512) = n' proves no equality, but shows that the name is meant.
  bool pairNamesakes(const sym::Expr& zero) {
    std::map<sym::Expr, sym::Exprs> byName;
    for (const sym::Expr& symbol : symbolsOf(zero)) {
      if (named_.contains(symbol)) byName[named_.at(symbol)].push_back(symbol);
    }
    sym::Substitution pairs;
    for (const auto& [name, symbols] : byName) {
      if (symbols.size() == 2) pairs[symbols[1]] = symbols[0];
    }
    const sym::Expr paired = sym::substitute(zero, pairs);
    const bool usuallyHolds =
        pairs.size() == 1 && sym::substitute(paired, {{pairs.begin()->second, kUsualSize}}) == 0;
    if (paired != 0 && !usuallyHolds) return false;
    for (const auto& [symbol, namesake] : pairs) bind(symbol, namesake);
    return true;
  }

  void isolateSymbol(const sym::Expr& zero) {
    if (sym::countAtoms(zero) > kMaxSolutionAtoms) return;
    const std::set<sym::Expr> symbols = symbolsOf(zero);
    sym::Exprs candidates(symbols.begin(), symbols.end());
    // Axes with namesakes are solved for last, so that later equations can still pair them.
    std::ranges::stable_sort(candidates, {},
                             [&](const sym::Expr& symbol) { return named_.contains(symbol); });
    for (const sym::Expr& symbol : candidates) {
      const sym::Expr factor = sym::strideOf(zero, symbol).value_or(0);
      if (factor != 1 && factor != -1) continue;
      bind(symbol, symbol - factor * zero);
      return;
    }
  }

  void bind(const sym::Expr& symbol, const sym::Expr& value) {
    sym::Substitution next{{symbol, value}};
    for (const auto& [other, solution] : solved_) {
      next[other] = sym::substitute(solution, {{symbol, value}});
      if (sym::countAtoms(next[other]) > 4 * kMaxSolutionAtoms) return;
    }
    solved_ = std::move(next);
  }

  static std::set<sym::Expr> symbolsOf(const sym::Expr& size) {
    std::set<sym::Expr> symbols;
    sym::collectSymbols(size, symbols);
    return symbols;
  }

  sym::Substitution named_;
  sym::Exprs equations_;
  sym::Substitution solved_;
};

inline ir::Values mapInputSizes(ir::Values inputs, const std::function<sym::Expr(const sym::Expr&)>& change) {
  for (ir::Value& input : inputs) {
    ir::Type type = input->type;
    for (sym::Expr& size : type.shape) size = change(size);
    input = ir::makeValue(std::move(type), input->name);
  }
  return inputs;
}

/// The symbols that stand for several axes. Names that `options` give are promises, and are left out.
inline std::set<sym::Expr> repeatedNames(const ir::Values& inputs, const ImportOptions& options) {
  std::set<std::string> promised;
  for (const auto& [input, shape] : options.shapes) {
    for (const auto& size : shape) {
      if (const auto* name = std::get_if<std::string>(&size)) promised.insert(*name);
    }
  }
  std::set<sym::Expr> seen;
  std::set<sym::Expr> repeated;
  for (const ir::Value& input : inputs) {
    for (const sym::Expr& size : input->type.shape) {
      if (size.isSymbol() && !seen.insert(size).second && !promised.contains(size.asAtom()->name))
        repeated.insert(size);
    }
  }
  return repeated;
}

/// `inputs`, with new symbols for the axes that only their names made equal. If `convert` cannot import the
/// model without trusting the names, they are trusted.
inline ir::Values separateUnrelatedAxes(const ir::Values& inputs, const ImportOptions& options,
                                        const std::function<ir::Module(const ir::Values&)>& convert) {
  const std::set<sym::Expr> repeated = repeatedNames(inputs, options);
  if (repeated.empty()) return inputs;
  sym::Substitution named;
  const ir::Values apart = mapInputSizes(inputs, [&](const sym::Expr& size) {
    return repeated.contains(size) ? named.emplace(sym::size(size.asAtom()->name), size).first->first : size;
  });
  try {
    const SizeEquations equations(convert(apart), named);
    std::map<sym::Expr, sym::Substitution> symbolsByName;
    return mapInputSizes(apart, [&](const sym::Expr& size) {
      if (!named.contains(size)) return size;
      sym::Substitution& symbols = symbolsByName[named.at(size)];
      return symbols.emplace(equations.solve(size), symbols.empty() ? named.at(size) : size).first->second;
    });
  } catch (const ModelError&) {
    return inputs;
  }
}

}  // namespace kiln::frontend::onnx
