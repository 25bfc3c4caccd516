#include "ir/printer.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "ir/content_hash.h"

namespace kiln::ir {
namespace {

constexpr int64_t kMostElementsShown = 8;

template <typename List, typename Show>
std::string commaSeparated(const List& list, Show show) {
  std::vector<std::string> parts;
  for (const auto& item : list) parts.push_back(show(item));
  return fmt::format("{}", fmt::join(parts, ", "));
}

bool isIdentifier(const std::string& name) {
  const auto isLetter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; };
  return !name.empty() && isLetter(name.front()) && name != "min" && name != "max" &&
         std::ranges::all_of(name, [&](char c) { return isLetter(c) || (c >= '0' && c <= '9'); });
}

std::string elementsOf(const Tensor& tensor) {
  if (tensor.elementCount() > kMostElementsShown) return fmt::format("#{:016x}", contentHash(tensor));
  if (isFloat(tensor.dtype())) {
    return commaSeparated(tensor.toFloats(), [&](double value) {
      return tensor.dtype() == DType::F64 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value));
    });
  }
  return commaSeparated(tensor.toIntegers(), [&](int64_t value) {
    return tensor.dtype() == DType::U64 ? fmt::to_string(static_cast<uint64_t>(value))
                                        : fmt::to_string(value);
  });
}

class Printer {
 public:
  std::string print(const Module& module) {
    text_ = fmt::format("module({})", definitions(module.inputs()));
    sym::Exprs limited;
    for (const auto& [symbol, name] : symbols_) {
      const sym::Range range = symbol.asAtom()->range;
      if (range.lowest != 0 || range.highest != sym::kMaxSize) limited.push_back(symbol);
    }
    text_ += defines(limited) + " {\n";
    printNodes(module.main, "  ");
    size_t position = 0;
    text_ +=
        fmt::format("  return {}\n}}\n", commaSeparated(module.main.results, [&](const Value& result) {
                      return fmt::format("{} = {}", quote(module.outputNames.at(position++)), use(result));
                    }));
    return std::move(text_);
  }

 private:
  void printNodes(const Block& block, const std::string& indent) {
    for (const Node& node : block.nodes) {
      text_ += indent;
      if (!node.outputs.empty()) text_ += definitions(node.outputs) + " = ";
      text_ += fmt::format("{}({})", node.op->name, uses(node.inputs));
      for (const auto& [name, value] : node.attributes) {
        text_ += fmt::format(" {}={}", name, std::visit([&](const auto& held) { return show(held); }, value));
      }
      text_ += defines(node.defines);
      if (!node.origin.empty()) text_ += " @" + quote(node.origin);
      for (const Block& inner : node.blocks) printBlock(inner, indent);
      text_ += '\n';
    }
  }

  void printBlock(const Block& block, const std::string& indent) {
    text_ += fmt::format(" block({}) {{\n", definitions(block.parameters));
    printNodes(block, indent + "  ");
    text_ += fmt::format("{0}  yield {1}\n{0}}}", indent, uses(block.results));
  }

  std::string definitions(const Values& values) {
    return commaSeparated(values, [&](const Value& value) {
      const bool isNamed = !value->name.empty() && valueNames_.insert(value->name).second;
      values_[value] = "%" + (isNamed ? quote(value->name) : std::to_string(numbered_++));
      return fmt::format("{}: {}[{}]", values_[value], shortName(value->type.dtype), list(value->type.shape));
    });
  }

  std::string uses(const Values& values) {
    return commaSeparated(values, [&](const Value& value) { return use(value); });
  }

  std::string use(const Value& value) {
    std::string& text = values_[value];
    if (text.empty() && value->constant) {
      text = fmt::format("{}{{{}}}", value->type.toString(), elementsOf(*value->constant));
    }
    return text.empty() ? "%undefined" : text;
  }

  std::string defines(const sym::Exprs& symbols) {
    if (symbols.empty()) return "";
    return fmt::format(" defines({})", commaSeparated(symbols, [&](const sym::Expr& symbol) {
                         const sym::Atom& atom = *symbol.asAtom();
                         const std::string name = expression(symbol);
                         if (atom.kind == sym::Atom::Kind::Index)
                           return fmt::format("{} < {}", name, expression(atom.left));
                         return fmt::format("{} in {}..{}", name, atom.range.lowest, atom.range.highest);
                       }));
  }

  /// Different symbols of one name are told apart by a number: size, size.1, size.2.
  std::string expression(const sym::Expr& expr) {
    std::set<sym::Expr> symbols;
    sym::collectSymbols(expr, symbols);
    for (const sym::Expr& symbol : symbols) {
      if (symbols_.contains(symbol)) continue;
      const std::string& name = symbol.asAtom()->name;
      const int64_t earlier = namesakes_[name]++;
      symbols_[symbol] =
          (isIdentifier(name) ? name : quote(name)) + (earlier > 0 ? fmt::format(".{}", earlier) : "");
    }
    return sym::toString(expr, symbols_);
  }

  std::string list(const sym::Exprs& exprs) {
    return commaSeparated(exprs, [&](const sym::Expr& expr) { return expression(expr); });
  }

  // Each kind of attribute has a look of its own.
  static std::string show(int64_t value) { return std::to_string(value); }
  static std::string show(double value) {
    const std::string text = fmt::to_string(value);
    return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
  }
  static std::string show(const std::string& value) { return quote(value); }
  static std::string show(DType value) { return std::string(shortName(value)); }
  static std::string show(const Integers& values) { return fmt::format("({})", fmt::join(values, ", ")); }
  std::string show(const sym::Exprs& values) { return "[" + list(values) + "]"; }

  std::string text_;
  std::unordered_map<Value, std::string> values_;
  std::set<std::string> valueNames_;
  int64_t numbered_ = 0;
  std::map<sym::Expr, std::string> symbols_;
  std::map<std::string, int64_t> namesakes_;
};

}  // namespace

std::string print(const Module& module) { return Printer().print(module); }

}  // namespace kiln::ir
