#include <fmt/format.h>

#include <array>

#include "loop/kernel.h"

namespace kiln::loop {
namespace {

using Kind = Instruction::Kind;

std::string_view mnemonic(const Instruction& instruction) {
  static constexpr std::array kNames{
      "constant",      "index",        "iota",        "broadcast", "apply",         "mul_add",
      "dot",           "cast",         "bitcast",     "shuffle",   "any",           "offset",
      "load",          "store",        "gather",      "scatter",   "prefetch",      "array",
      "variable",      "read",         "write",       "let",       "for",           "if",
      "break",         "tile",         "fault",       "barrier",   "await_earlier", "start_copy",
      "commit_copies", "await_copies", "warp_reduce", "warp_mix",  "warp_product"};
  static_assert(kNames.size() == static_cast<size_t>(Kind::WarpProduct) + 1);
  return instruction.kind == Kind::Apply ? nameOf(instruction.op)
                                         : kNames.at(static_cast<size_t>(instruction.kind));
}

std::string declaration(const Value& value) {
  const Type& type = value.type;
  return fmt::format("%{}: {}{}{}", value.id, shortName(type.dtype),
                     type.lanes > 1 ? fmt::format("x{}", type.lanes) : "", type.isPointer ? "*" : "");
}

class Printer {
 public:
  std::string print(const Kernel& kernel) {
    std::vector<std::string> parameters;
    for (const Value& buffer : kernel.buffers) parameters.push_back(declaration(buffer));
    parameters.push_back("scratch " + declaration(kernel.scratch));
    for (const sym::Expr& size : kernel.sizes) parameters.push_back(define(size, "size"));
    parameters.push_back(define(kernel.task, "task"));
    if (kernel.shares > 1) {
      parameters.push_back(define(kernel.firstShare, "first_share"));
      parameters.push_back(define(kernel.endShare, "end_share"));
    }
    if (kernel.thread.isSymbol()) parameters.push_back(define(kernel.thread, "thread"));
    for (const std::string& note : kernel.notes) text_ += fmt::format("# {}\n", note);
    text_ += fmt::format("kernel({})", fmt::join(parameters, ", "));
    printBlock(kernel.body, 0);
    return std::move(text_) + "\n";
  }

 private:
  /// The range is part of the text because the code relies on it.
  std::string define(const sym::Expr& symbol, std::string_view stem) {
    std::string name = fmt::format("{}{}", stem, names_.size());
    names_[symbol] = name;
    const sym::Atom& atom = *symbol.asAtom();
    if (atom.range.lowest != 0) name = fmt::format("{} <= {}", atom.range.lowest, name);
    return atom.range.highest < sym::kMaxSize - 1 ? fmt::format("{} <= {}", name, atom.range.highest) : name;
  }

  void printBlock(const Block& block, int depth) {
    text_ += " {\n";
    for (const Instruction& instruction : block) printInstruction(instruction, depth + 1);
    text_.append(size_t{2} * depth, ' ') += '}';
  }

  void printInstruction(const Instruction& instruction, int depth) {
    const auto out = std::back_inserter(text_);
    text_.append(size_t{2} * depth, ' ');
    if (instruction.result) text_ += declaration(instruction.result) + " = ";
    text_ += mnemonic(instruction);
    if (instruction.kind == Kind::WarpReduce) fmt::format_to(out, " {}", nameOf(instruction.op));
    std::span<const sym::Expr> indices = instruction.indices;
    if (instruction.kind == Kind::For || instruction.kind == Kind::Let) {
      fmt::format_to(out, " ({})", define(indices.front(), indices.front().asAtom()->name));
      indices = indices.subspan(1);
    }
    for (const Value& operand : instruction.operands) fmt::format_to(out, " %{}", operand.id);
    if (!indices.empty()) text_ += " " + sym::toString(indices, names_);
    if (!instruction.integers.empty()) {
      fmt::format_to(out, " {}", fmt::join(instruction.integers, " "));
    } else if (instruction.kind == Kind::Constant) {
      fmt::format_to(out, " {}", instruction.real);
    }
    if (instruction.kind == Kind::For || instruction.kind == Kind::If) printBlock(instruction.body, depth);
    if (!instruction.otherwise.empty()) {
      text_ += " else";
      printBlock(instruction.otherwise, depth);
    }
    text_ += '\n';
  }

  std::string text_;
  std::map<sym::Expr, std::string> names_;
};

}  // namespace

std::string print(const Kernel& kernel) { return Printer().print(kernel); }

}  // namespace kiln::loop
