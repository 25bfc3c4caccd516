#include "frontend/onnx/size_evaluation.h"

#include <algorithm>

#include "frontend/onnx/size_logic.h"
#include "support/element.h"
#include "sym/bounds.h"

namespace kiln::frontend::onnx {
namespace {

using ir::Arithmetic;
using sym::Expr;
using Kind = ir::ScalarNode::Kind;
using Known = std::optional<Expr>;

/// These bound the work for one element, and the size of what it becomes.
constexpr int64_t kMaxSteps = 1024;
constexpr size_t kMaxAtoms = 256;

Known truncatedQuotient(const Expr& a, const Expr& b) {
  if (b == 1) return a;
  if (!sym::provesNonNegative(b)) return std::nullopt;
  return sym::floorDiv(sym::max(a, 0), b) - sym::floorDiv(sym::max(-a, 0), b);
}

Known applyToSizes(Arithmetic op, DType dtype, const Expr& a, const Expr& b) {
  const bool isBool = dtype == DType::Bool;
  switch (op) {
    case Arithmetic::Neg: return -a;
    case Arithmetic::Abs: return sym::max(a, -a);
    case Arithmetic::Not: return isBool ? 1 - a : -1 - a;
    case Arithmetic::Add: return a + b;
    case Arithmetic::Sub: return a - b;
    case Arithmetic::Mul: return a * b;
    case Arithmetic::Div: return truncatedQuotient(a, b);
    case Arithmetic::Rem:
      return sym::provesNonNegative(a) && sym::provesNonNegative(b) ? Known(sym::mod(a, b)) : std::nullopt;
    case Arithmetic::Min: return sym::min(a, b);
    case Arithmetic::Max: return sym::max(a, b);
    case Arithmetic::And: return isBool ? Known(sym::min(a, b)) : std::nullopt;
    case Arithmetic::Or: return isBool ? Known(sym::max(a, b)) : std::nullopt;
    case Arithmetic::Xor: return isBool ? Known(1 - isEqual(a, b)) : std::nullopt;
    case Arithmetic::Equal: return isEqual(a, b);
    case Arithmetic::Less: return isLess(a, b);
    case Arithmetic::LessEqual: return 1 - isLess(b, a);
    default: return std::nullopt;
  }
}

class Evaluator {
 public:
  explicit Evaluator(const ElementLookup& lookup) : lookup_(lookup) {}

  /// `body` with `axes` at the given row-major position.
  Known evaluateAt(const ir::Scalar& body, const sym::Exprs& axes, const sym::Exprs& extents,
                   int64_t position) {
    const sym::Exprs indices = sym::unflatten(position, extents);
    for (size_t i = 0; i < axes.size(); ++i) indices_[axes[i]] = indices[i];
    return evaluate(body);
  }

 private:
  Known evaluate(const ir::Scalar& scalar) {
    const DType dtype = scalar.dtype();
    if (++steps_ > kMaxSteps || !(dtype == DType::Bool || dtype == DType::I32 || dtype == DType::I64))
      return std::nullopt;
    Known value = dispatch(*scalar);
    if (!value || countAtoms(*value) > kMaxAtoms) return std::nullopt;
    return value->isConstant() ? wrapTo(dtype, value->offset()) : value;
  }

  Known dispatch(const ir::ScalarNode& node) {
    switch (node.kind) {
      case Kind::Constant: return node.integer;
      case Kind::Index: return sym::substitute(node.indices[0], indices_);
      case Kind::Load: return load(node);
      case Kind::Apply: return node.op == Arithmetic::Select ? select(node) : apply(node);
      case Kind::Cast: return cast(node);
      case Kind::When: return when(node);
      case Kind::Bind: return bind(node);
      case Kind::Reduce: return reduce(node);
      default: return std::nullopt;
    }
  }

  Known load(const ir::ScalarNode& node) {
    const auto position =
        sym::flatten(sym::substitute(node.indices, indices_), node.tensor->type.shape).constant();
    return position ? lookup_(node.tensor, *position) : std::nullopt;
  }

  Known apply(const ir::ScalarNode& node) {
    const Known a = evaluate(node.operands[0]);
    const Known b = a && node.operands.size() > 1 ? evaluate(node.operands[1]) : a;
    return b ? applyToSizes(node.op, node.dtype, *a, *b) : std::nullopt;
  }

  Known select(const ir::ScalarNode& node) {
    const Known condition = evaluate(node.operands[0]);
    if (!condition) return std::nullopt;
    if (condition->isConstant()) return evaluate(node.operands[*condition == 1 ? 1 : 2]);
    const Known then = evaluate(node.operands[1]);
    const Known otherwise = evaluate(node.operands[2]);
    return then && otherwise ? Known(choose(*condition, *then, *otherwise)) : std::nullopt;
  }

  Known cast(const ir::ScalarNode& node) {
    const Known value = evaluate(node.operands[0]);
    return value && node.dtype == DType::Bool ? 1 - isEqual(*value, 0) : value;
  }

  Known when(const ir::ScalarNode& node) {
    const sym::Exprs conditions = sym::substitute(node.indices, indices_);
    if (std::ranges::all_of(conditions, sym::provesNonNegative)) return evaluate(node.operands[0]);
    const bool fails =
        std::ranges::any_of(conditions, [](const Expr& slack) { return sym::provesLess(slack, 0); });
    return fails ? evaluate(node.operands[1]) : std::nullopt;
  }

  Known bind(const ir::ScalarNode& node) {
    const Known value = evaluate(node.operands[0]);
    const Expr extent = sym::substitute(sym::extentOf(node.indices[0]), indices_);
    if (!value || !sym::provesNonNegative(*value) || !sym::provesLess(*value, extent)) return std::nullopt;
    indices_[node.indices[0]] = *value;
    return evaluate(node.operands[1]);
  }

  Known reduce(const ir::ScalarNode& node) {
    const sym::Exprs extents = sym::substitute(sym::extentsOf(node.indices), indices_);
    const auto count = sym::product(extents).constant();
    if (!count) return std::nullopt;
    Known total = ir::identityOf(node.op, node.dtype)->integer;
    for (int64_t i = 0; i < *count; ++i) {
      const Known term = evaluateAt(node.operands[0], node.indices, extents, i);
      total = term && i > 0 ? applyToSizes(node.op, node.dtype, *total, *term) : term;
      if (!total || countAtoms(*total) > kMaxAtoms) return std::nullopt;
    }
    return total;
  }

  const ElementLookup& lookup_;
  sym::Substitution indices_;
  int64_t steps_ = 0;
};

}  // namespace

KnownElements evaluateOnSizes(const ir::Compute& compute, const ElementLookup& lookup) {
  const ir::Type type = compute.type();
  KnownElements elements(type.elementCount().offset());
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    try {
      elements[i] = Evaluator(lookup).evaluateAt(compute.body, compute.axes, type.shape, i);
    } catch (const ModelError&) {
      elements[i] = std::nullopt;  // It overflows, so it is left to wrap at run time.
    }
  }
  return elements;
}

}  // namespace kiln::frontend::onnx
