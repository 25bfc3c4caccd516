#include <algorithm>

#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/operators.h"
#include "ops/algebra/determinant.h"
#include "ops/algebra/matmul.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "ops/reductions/reduce.h"

namespace kiln::frontend::onnx {
namespace {

/// Names of axes: a letter's code, or for the axes of an ellipsis ..., -2, -1.
using Labels = ir::Integers;

constexpr std::string_view kEllipsis = "...";

bool holds(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

Labels operator+(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Those of `labels` that are in `others`, and those that are not.
std::pair<Labels, Labels> partition(const Labels& labels, const Labels& others) {
  std::pair<Labels, Labels> parts;
  for (const int64_t label : labels) (holds(others, label) ? parts.first : parts.second).push_back(label);
  return parts;
}

Labels parseTerm(std::string_view term, int64_t ellipsisRank) {
  const size_t ellipsis = term.find(kEllipsis);
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == ellipsis) {
      for (int64_t label = -ellipsisRank; label < 0; ++label) labels.push_back(label);
      i += kEllipsis.size() - 1;
    } else if ((term[i] >= 'a' && term[i] <= 'z') || (term[i] >= 'A' && term[i] <= 'Z')) {
      labels.push_back(term[i]);
    } else {
      throw ModelError("has the malformed term {} in its equation", quote(term));
    }
  }
  return labels;
}

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
};

/// The ellipsis, and then the letters that appear once, in alphabetical order.
Labels implicitOutput(const Labels& all) {
  Labels output;
  for (const int64_t label : std::set(all.begin(), all.end())) {
    if (label < 0 || std::ranges::count(all, label) == 1) output.push_back(label);
  }
  return output;
}

Equation parseEquation(std::string text, const ir::Values& inputs) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view terms = std::string_view(text).substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(inputs)) {
    throw ModelError("has the equation {} for {} inputs", quote(text), inputs.size());
  }
  Equation equation;
  Labels all;
  int64_t ellipsisRank = 0;
  for (const ir::Value& input : inputs) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const int64_t unnamed = input->type.rank() - std::ssize(parseTerm(term, 0));
    const Labels& labels = equation.inputs.emplace_back(parseTerm(term, unnamed));
    if (std::ssize(labels) != input->type.rank())
      throw ModelError("has the term {} for {}", quote(term), input->type.toString());
    ellipsisRank = std::max(ellipsisRank, unnamed);
    all = all + labels;
  }
  equation.output =
      arrow == std::string::npos ? implicitOutput(all) : parseTerm(text.substr(arrow + 2), ellipsisRank);
  for (const int64_t label : equation.output) {
    if (!holds(all, label) || std::ranges::count(equation.output, label) > 1) {
      throw ModelError("has a repeated or unknown letter in the result of its equation {}", quote(text));
    }
  }
  return equation;
}

/// Multiplies the operands from left to right, each pair as one batched matrix product.
class Einsum {
 public:
  explicit Einsum(Context& context) : context_(context), builder_(context.builder) {}

  ir::Value run() {
    const ir::Values inputs = context_.tensors();
    const Equation equation = parseEquation(std::string(context_.text("equation")), inputs);
    std::vector<Operand> operands;
    for (size_t i = 0; i < inputs.size(); ++i) operands.push_back(prepare(inputs[i], equation.inputs[i]));
    align(operands, equation.output);

    Operand total = operands.front();
    for (size_t i = 1; i < operands.size(); ++i) {
      Labels needed = equation.output;
      for (const Operand& later : std::span(operands).subspan(i + 1)) needed = needed + later.labels;
      const Operand left = sumAllBut(total, needed + operands[i].labels);
      total = multiply(left, sumAllBut(operands[i], needed + left.labels), needed);
    }
    total = sumAllBut(total, equation.output);
    const ir::Value y =
        arrange(total, partition(equation.output, total.labels).first, sizesOf(equation.output));
    return ops::cast(builder_, y, inputs.front()->type.dtype);
  }

 private:
  /// Its labels are distinct. Axes of size 1 are left out, which is how they broadcast.
  struct Operand {
    ir::Value value;
    Labels labels;
  };

  Operand prepare(const ir::Value& input, Labels labels) {
    ir::Value x = ops::cast(builder_, input, ops::workingType(input->type.dtype));
    for (int64_t axis = std::ssize(labels); axis-- > 0;) {
      const sym::Expr size = x->type.shape[axis];
      const int64_t first = std::ranges::find(labels, labels[axis]) - labels.begin();
      if (first == axis && size != 1) continue;
      x = first == axis ? ops::squeeze(builder_, x, {axis}) : ops::diagonal(builder_, x, first, axis);
      labels.erase(labels.begin() + axis);
    }
    return {x, labels};
  }

  /// Gives each label one size. One that a matrix product sums over must have it already, since stretching
  /// that axis would take a copy of the factor.
  void align(std::vector<Operand>& operands, const Labels& output) {
    const bool isElementwise = std::ranges::all_of(operands, [&](const Operand& operand) {
      return std::ranges::is_permutation(operand.labels, operands.front().labels);
    });
    const auto broadcasts = [&](int64_t label) { return isElementwise || holds(output, label); };
    for (const auto& [x, labels] : operands) {
      for (size_t axis = 0; axis < labels.size(); ++axis) {
        sym::Expr& known = sizes_.try_emplace(labels[axis], x->type.shape[axis]).first->second;
        if (broadcasts(labels[axis])) known = commonSizeOfFactors(context_, known, x->type.shape[axis]);
      }
    }
    for (auto& [x, labels] : operands) {
      ir::Shape shape = x->type.shape;
      for (size_t axis = 0; axis < labels.size(); ++axis) {
        if (broadcasts(labels[axis])) shape[axis] = sizes_.at(labels[axis]);
      }
      x = stretchFactor(context_, x, shape);
      for (size_t axis = 0; axis < labels.size(); ++axis) {
        context_.requireEqual(sizes_.at(labels[axis]), x->type.shape[axis],
                              "gives one name to axes of sizes {} and {}");
      }
    }
  }

  ir::Shape sizesOf(const Labels& labels) const {
    ir::Shape shape;
    for (const int64_t label : labels) shape.push_back(sizes_.contains(label) ? sizes_.at(label) : 1);
    return shape;
  }

  static ir::Integers axesOf(const Operand& operand, const Labels& labels) {
    ir::Integers axes;
    for (const int64_t label : labels)
      axes.push_back(std::ranges::find(operand.labels, label) - operand.labels.begin());
    return axes;
  }

  ir::Value arrange(const Operand& operand, const Labels& order, const ir::Shape& shape) const {
    return ops::reshape(builder_, ops::transpose(builder_, operand.value, axesOf(operand, order)), shape);
  }

  Operand sumAllBut(const Operand& operand, const Labels& needed) const {
    const auto [kept, summed] = partition(operand.labels, needed);
    if (summed.empty()) return operand;
    return {ops::reduce(builder_, ops::kReduceSum, operand.value, axesOf(operand, summed), false), kept};
  }

  Operand multiply(const Operand& left, const Operand& right, const Labels& needed) const {
    const auto [shared, rows] = partition(left.labels, right.labels);
    const auto [batch, depth] = partition(shared, needed);
    const Labels columns = partition(right.labels, shared).second;
    const auto matrices = [this](const Operand& operand, const Labels& outer, const Labels& down,
                                 const Labels& across) {
      ir::Shape shape = sizesOf(outer);
      shape.insert(shape.end(), {sym::product(sizesOf(down)), sym::product(sizesOf(across))});
      return arrange(operand, outer + down + across, shape);
    };
    const ir::Values factors{matrices(left, batch, rows, depth), matrices(right, batch, depth, columns)};
    const ir::Value product = builder_.add(depth.empty() ? ops::kMul : ops::kMatMul, factors);
    const Labels labels = batch + rows + columns;
    return {ops::reshape(builder_, product, sizesOf(labels)), labels};
  }

  Context& context_;
  ir::Builder& builder_;
  std::map<int64_t, sym::Expr> sizes_;
};

ir::Value einsum(Context& context) { return Einsum(context).run(); }
ir::Value determinant(Context& context) { return context.builder.add(ops::kDeterminant, {context[0]}); }

}  // namespace

Converters algebraConverters() { return {{"Det", determinant}, {"Einsum", einsum}}; }

}  // namespace kiln::frontend::onnx
