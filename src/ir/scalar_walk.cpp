#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/scalar.h"

namespace kiln::ir {
namespace {

using Kind = ScalarNode::Kind;
template <typename T>
using Memo = std::unordered_map<const ScalarNode*, T>;

bool definesIndices(const ScalarNode& node) { return node.kind == Kind::Bind || node.kind == Kind::Reduce; }

Scalar rebuild(const Scalar& old, std::vector<Scalar> operands, sym::Exprs indices) {
  if (indices == old->indices &&
      std::ranges::equal(operands, old->operands, {}, &Scalar::get, &Scalar::get)) {
    return old;
  }
  if (old->kind == Kind::When) return when(indices, operands[0], operands[1]);
  ScalarNode node = *old;
  node.operands = std::move(operands);
  node.indices = std::move(indices);
  return Scalar(std::move(node));
}

class Substituter {
 public:
  explicit Substituter(sym::Substitution values) : values_(std::move(values)) {}

  Scalar operator()(const Scalar& node) {
    if (const auto found = memo_.find(node.get()); found != memo_.end()) return found->second;
    Scalar result = definesIndices(*node) ? underDefinition(node) : plain(node);
    return memo_[node.get()] = std::move(result);
  }

 private:
  Scalar plain(const Scalar& node) {
    std::vector<Scalar> operands;
    for (const Scalar& operand : node->operands) operands.push_back((*this)(operand));
    return rebuild(node, std::move(operands), sym::substitute(node->indices, values_));
  }

  Scalar underDefinition(const Scalar& node) {
    sym::Substitution inner = values_;
    sym::Exprs indices = node->indices;
    for (sym::Expr& index : indices) {
      inner.erase(index);
      const sym::Expr extent = sym::substitute(sym::extentOf(index), inner);
      const bool captures =
          std::ranges::any_of(inner, [&](const auto& entry) { return dependsOn(entry.second, index); });
      if (captures || extent != sym::extentOf(index)) {
        const sym::Expr renamed = sym::index(index.asAtom()->name, extent);
        inner[index] = renamed;
        index = renamed;
      }
    }
    std::vector<Scalar> operands = node->operands;
    if (node->kind == Kind::Bind) operands.front() = (*this)(operands.front());
    if (inner == values_) {
      operands.back() = (*this)(operands.back());
    } else {
      operands.back() = scopes_.try_emplace(inner, std::make_shared<Substituter>(inner))
                            .first->second->operator()(operands.back());
    }
    return rebuild(node, std::move(operands), std::move(indices));
  }

  sym::Substitution values_;
  Memo<Scalar> memo_;
  std::map<sym::Substitution, std::shared_ptr<Substituter>> scopes_;
};

}  // namespace

void visit(const Scalar& root, const std::function<void(const Scalar&)>& visitor) {
  std::unordered_set<const ScalarNode*> seen;
  const std::function<void(const Scalar&)> walk = [&](const Scalar& node) {
    if (!seen.insert(node.get()).second) return;
    for (const Scalar& operand : node->operands) walk(operand);
    visitor(node);
  };
  walk(root);
}

Scalar transform(const Scalar& root, const std::function<Scalar(const Scalar&)>& map) {
  Memo<Scalar> results;
  visit(root, [&](const Scalar& node) {
    std::vector<Scalar> operands;
    for (const Scalar& operand : node->operands) operands.push_back(results.at(operand.get()));
    results[node.get()] = map(rebuild(node, std::move(operands), node->indices));
  });
  return results.at(root.get());
}

Scalar substitute(const Scalar& root, const sym::Substitution& values) {
  return values.empty() ? root : Substituter(values)(root);
}

std::set<sym::Expr> freeSymbols(const Scalar& root) {
  Memo<std::set<sym::Expr>> results;
  visit(root, [&](const Scalar& node) {
    std::set<sym::Expr> symbols;
    for (size_t i = node->operands.size(); i-- > 0;) {
      const auto& inner = results.at(node->operands[i].get());
      symbols.insert(inner.begin(), inner.end());
      if (definesIndices(*node) && i + 1 == node->operands.size()) {
        for (const sym::Expr& index : node->indices) symbols.erase(index);
      }
    }
    for (const sym::Expr& index : node->indices) {
      sym::collectSymbols(definesIndices(*node) ? sym::extentOf(index) : index, symbols);
    }
    results[node.get()] = std::move(symbols);
  });
  return results.at(root.get());
}

}  // namespace kiln::ir
