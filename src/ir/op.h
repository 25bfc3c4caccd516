#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/declaration.h"
#include "ir/scalar.h"

namespace kiln::ops {
struct Backward;
}

namespace kiln::ir {

class Builder;

/// result[axes] = body. The axes are made by sym::index, and their extents are the result's shape.
struct Compute {
  sym::Exprs axes;
  Scalar body;

  Type type() const { return {body.dtype(), sym::extentsOf(axes)}; }
};

/// One step of a Routine. Its scalars are evaluated when the step is reached, and see earlier stores.
struct Statement {
  enum class Kind : uint8_t {
    Store,  ///< target[indices] = value
    For,    ///< `body` for each value of indices[0] in order; with a `value`, only while that is true.
    If,     ///< `body` if value, else `otherwise`
    Bind,   ///< `body` with indices[0] standing for value, checked as by ir::bind
  };

  Kind kind = Kind::Store;
  Value target;
  sym::Exprs indices;
  Scalar value;
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};
using Statements = std::vector<Statement>;

/// A small imperative program, for what is not a function of the output index: scatter, scan, sort and
/// compaction. `body` runs once for each value of `axes`, in any order and possibly at the same time.
struct Routine {
  /// Stand-ins for the node's outputs, which `body` stores to and may load from.
  Values outputs;
  /// Optional, one per output: what the output holds at the start. Without one (a null body) it is undefined.
  std::vector<Compute> initial;
  /// Uninitialised working tensors, private to one run of `body`. Variables are locals of rank 0.
  Values locals;
  sym::Exprs axes;
  Statements body;
};

/// A condition on sizes: it holds if `slack` >= 0. Each {} in `message` stands for one of `details`.
struct Requirement {
  sym::Expr slack;
  std::string message;
  sym::Exprs details;
};

/// What an operator's definition is given. Messages continue the phrase `node "name" ...`.
struct Call {
  std::span<const Value> inputs;
  const Attributes& attributes;
  std::vector<Requirement> requirements;

  /// The operand at a position of the declaration. Throws ModelError if it is left out.
  const Value& operator[](size_t position) const;
  bool has(size_t position) const { return operandAt(inputs, attributes, position) != nullptr; }

  /// Throws ModelError if the condition is known to fail. If it is not proven, it is checked at run time.
  void requireNonNegative(const sym::Expr& slack, std::string message, sym::Exprs details = {});
  /// The two {} in `message` stand for `a` and `b`.
  void requireEqual(const sym::Expr& a, const sym::Expr& b, const std::string& message);
};

/// An operator, defined by exactly one function from which its types, evaluation and code all follow.
/// Definitions are pure and make no size symbols. The operators of structure.h have no definition.
struct Op {
  /// Stored text uses it, so it never changes.
  std::string_view name;
  /// For Python's help and the manual.
  std::string_view doc;
  /// The builder holds each call to these, so that a definition need not.
  std::vector<Operand> operands;
  std::vector<Parameter> attributes;
  /// Named only if there are several.
  std::vector<std::string_view> results;
  Trait traits = Trait::None;

  Compute (*compute)(Call&) = nullptr;
  Routine (*routine)(Call&) = nullptr;
  /// In terms of other operators.
  Values (*expand)(Builder&, Call&) = nullptr;

  /// An expansion, an elementwise compute and an operator that picks need none. See ops/gradients.
  Value (*derivative)(const ops::Backward&) = nullptr;
  /// ONNX's operator that means the same on floats, with the same operands and no attributes.
  std::string_view onnx;

  bool has(Trait trait) const { return (traits | trait) == traits; }
  bool takes(std::string_view attribute) const;
};

/// Fresh indices over a shape.
sym::Exprs makeAxes(const Shape& shape, std::string_view prefix = "i");

/// The message with each {} replaced.
std::string describe(const Requirement& requirement);

}  // namespace kiln::ir
