#include "passes/attention/element.h"

#include <algorithm>
#include <cmath>

#include "ops/common/broadcast.h"
#include "ops/elementwise/elementwise.h"
#include "sym/bounds.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// These bound the work for one element, and keep formulas far from the ends of 64 bits.
constexpr int kMostFormulaSteps = 64;
constexpr int64_t kMostScannedElements = 1 << 20;
constexpr int64_t kLargestPosition = 8 * sym::kMaxSize;
constexpr int64_t kLargestPositionStep = 64;

Scalar bodyAt(const Node& node, const sym::Exprs& indices) {
  const Compute compute = computeOf(node);
  sym::Substitution values;
  for (size_t i = 0; i < indices.size(); ++i) values[compute.axes[i]] = indices[i];
  return substitute(compute.body, values);
}

bool isSmallStep(const sym::Expr& step) {
  return step.isConstant() && std::abs(step.offset()) <= kLargestPositionStep;
}

/// Importers fold a range of positions into a constant.
std::optional<sym::Expr> formulaOfConstant(const Tensor& tensor, const sym::Exprs& indices) {
  if (tensor.elementCount() == 0 || tensor.elementCount() > kMostScannedElements) return std::nullopt;
  const std::vector<int64_t> numbers = tensor.toIntegers();
  if (std::ranges::any_of(numbers, [](int64_t n) { return n < -kLargestPosition || n > kLargestPosition; }))
    return std::nullopt;
  const Tensor::Dims strides = rowMajorStrides(tensor.shape());
  sym::Expr formula = numbers[0];
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const int64_t size = tensor.shape()[axis];
    if (size == 1) continue;
    const int64_t step = numbers[strides[axis]] - numbers[0];
    if (!isSmallStep(step)) return std::nullopt;
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      if (i / strides[axis] % size > 0 && numbers[i] - numbers[i - strides[axis]] != step)
        return std::nullopt;
    }
    formula += indices[axis] * step;
  }
  return formula;
}

class FormulaFinder {
 public:
  explicit FormulaFinder(const Builder& builder) : builder_(builder) {}

  std::optional<sym::Expr> of(const Scalar& x) {
    if (x.dtype() != DType::I64 || ++steps_ > kMostFormulaSteps) return std::nullopt;
    auto formula = unchecked(x);
    const sym::Range range = formula ? sym::rangeOf(*formula) : sym::Range();
    return range.lowest >= -kLargestPosition && range.highest <= kLargestPosition ? formula : std::nullopt;
  }

 private:
  std::optional<sym::Expr> unchecked(const Scalar& x) {
    using Kind = ScalarNode::Kind;
    if (x->kind == Kind::Constant) return x->integer;
    if (x->kind == Kind::Index) return x->indices[0];
    if (x->kind == Kind::Load) {
      if (x->tensor->constant) return formulaOfConstant(*x->tensor->constant, x->indices);
      const Node* node = builder_.producer(x->tensor);
      return node != nullptr && node->op->compute != nullptr ? of(bodyAt(*node, x->indices)) : std::nullopt;
    }
    if (x->kind != Kind::Apply || x->operands.size() != 2) return std::nullopt;
    const auto a = of(x->operands[0]);
    const auto b = of(x->operands[1]);
    if (!a || !b) return std::nullopt;
    if (x->op == Arithmetic::Add) return *a + *b;
    if (x->op == Arithmetic::Sub) return *a - *b;
    if (x->op == Arithmetic::Mul && (isSmallStep(*a) || isSmallStep(*b))) return *a * *b;
    return std::nullopt;
  }

  const Builder& builder_;
  int steps_ = 0;
};

}  // namespace

sym::Exprs indicesOver(const Shape& shape) {
  sym::Exprs indices = makeAxes(shape);
  std::ranges::replace_if(indices, [](const sym::Expr& index) { return sym::extentOf(index) == 1; }, 0);
  return indices;
}

Element broadcastElement(const Value& tensor, const sym::Exprs& indices) {
  return {tensor, ops::loadBroadcast(tensor, indices)->indices};
}

std::optional<Element> throughView(const Builder& builder, const Element& element) {
  const Node* node = builder.producer(element.tensor);
  if (node == nullptr || !node->is(Trait::View) || node->op->compute == nullptr) return std::nullopt;
  const Scalar body = bodyAt(*node, element.indices);
  if (body->kind != ScalarNode::Kind::Load) return std::nullopt;
  Element source{body->tensor};
  for (const sym::Expr& index : body->indices) source.indices.push_back(sym::recombine(index));
  return source;
}

std::optional<double> uniformValue(const Builder& builder, Value tensor) {
  for (int steps = 0; steps < kMostFormulaSteps && !tensor->constant; ++steps) {
    const Node* node = builder.producer(tensor);
    if (node == nullptr || !node->is(Trait::View)) break;
    tensor = node->inputs[0];
  }
  if (!tensor->constant || tensor->constant->elementCount() == 0) return std::nullopt;
  Tensor::Dims distinct = tensor->constant->shape();
  for (size_t axis = 0; axis < distinct.size(); ++axis) {
    if (tensor->constant->strides()[axis] == 0) distinct[axis] = 1;
  }
  const Tensor part = tensor->constant->view(distinct, tensor->constant->strides());
  if (part.elementCount() > kMostScannedElements) return std::nullopt;
  const std::vector<double> numbers = part.toFloats();
  return std::ranges::count(numbers, numbers[0]) == std::ssize(numbers) ? std::optional(numbers[0])
                                                                        : std::nullopt;
}

std::optional<double> factorOf(const Builder& builder, const Node& node, size_t position) {
  const bool divides = node.is(ops::kDiv) && position == 0;
  if ((!divides && !node.is(ops::kMul)) || node.inputs[position]->type != node.outputs[0]->type)
    return std::nullopt;
  const auto number = uniformValue(builder, node.inputs[1 - position]);
  const double factor = !number ? 0 : divides ? 1 / *number : *number;
  return std::isnormal(static_cast<float>(factor)) ? std::optional(factor) : std::nullopt;
}

std::optional<sym::Expr> formulaOf(const Builder& builder, const Element& element) {
  return FormulaFinder(builder).of(load(element.tensor, element.indices));
}

}  // namespace kiln::passes
