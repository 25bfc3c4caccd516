#include "passes/attention/masks.h"

#include <algorithm>

#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "passes/attention/element.h"
#include "support/element.h"
#include "sym/bounds.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr int kMostMaskSteps = 64;

std::optional<ConstantBand> findBand(const Tensor& tensor, double inside) {
  const Tensor::Dims& shape = tensor.shape();
  const size_t rank = shape.size();
  if (rank < 2 || tensor.elementCount() == 0) return std::nullopt;
  for (size_t axis = 0; axis + 2 < rank; ++axis) {
    if (shape[axis] != 1 && tensor.strides()[axis] != 0) return std::nullopt;
  }
  const auto [rows, columns] = std::pair(shape[rank - 2], shape[rank - 1]);
  const auto at = [&](int64_t row, int64_t column) {
    const int64_t offset = row * tensor.strides()[rank - 2] + column * tensor.strides()[rank - 1];
    return readFloat(tensor.dtype(), tensor.data() + offset * byteSize(tensor.dtype()));
  };
  // The first row and the first column have each lead once.
  ConstantBand band{{columns, -rows}};
  for (int64_t lead = 1 - rows; lead < columns; ++lead) {
    const double number = lead < 0 ? at(-lead, 0) : at(0, lead);
    if (number == inside) {
      band.leads = {std::min(band.leads.lowest, lead), lead};
    } else {
      band.outside = number;
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const bool isInside = band.leads.lowest <= column - row && column - row <= band.leads.highest;
      if (at(row, column) != (isInside ? inside : band.outside)) return std::nullopt;
    }
  }
  if (band.leads.lowest > band.leads.highest) return std::nullopt;
  if (band.leads.lowest == 1 - rows) band.leads.lowest = INT64_MIN;
  if (band.leads.highest == columns - 1) band.leads.highest = INT64_MAX;
  return band;
}

/// What a key must all meet to be seen.
struct Visibility {
  /// Of key - query.
  std::optional<sym::Expr> leastLead;
  std::optional<sym::Expr> mostLead;
  /// Tensors that broadcast to the scores, and what each must be.
  std::vector<std::pair<Value, bool>> masks;
};

/// Each function adds a condition and says whether it could. If not, it leaves the conditions as they were.
class MaskReader {
 public:
  MaskReader(const Builder& builder, const Shape& scores, bool findsWindow, KnownBands& known)
      : builder_(builder),
        shape_(scores),
        indices_(indicesOver(scores)),
        findsWindow_(findsWindow),
        known_(known) {}

  const Visibility& visibility() const { return found_; }

  /// It is known to broadcast, though its sizes may equal those of the scores only by a check at run time.
  void addMask(const Value& mask) {
    if (!addCondition(broadcastElement(mask, indices_), true)) found_.masks.emplace_back(mask, true);
  }

  /// Gives what the bias is for a hidden key. That must be `wanted`, if there is one.
  std::optional<double> addBias(const Value& bias, std::optional<double> wanted) {
    Element element = broadcastElement(bias, indices_);
    while (auto source = hasSteps() ? throughView(builder_, element) : std::nullopt) element = *source;
    if (const auto band = bandOf(element, 0)) {
      const bool fits = wanted.value_or(band->outside) == band->outside && addBand(element, *band);
      return fits ? std::optional(band->outside) : std::nullopt;
    }
    const Node* node = builder_.producer(element.tensor);
    if (node == nullptr || !node->is(ops::kSelect)) return std::nullopt;
    const auto ifTrue = uniformValue(builder_, node->inputs[1]);
    const auto ifFalse = uniformValue(builder_, node->inputs[2]);
    if (!ifTrue || !ifFalse || (*ifTrue != 0 && *ifFalse != 0)) return std::nullopt;
    const double hidden = *ifTrue + *ifFalse;
    const bool fits = wanted.value_or(hidden) == hidden &&
                      addCondition(broadcastElement(node->inputs[0], element.indices), *ifTrue == 0);
    return fits ? std::optional(hidden) : std::nullopt;
  }

 private:
  bool hasSteps() { return ++steps_ <= kMostMaskSteps; }

  [[nodiscard]] bool allOrNone(const std::function<bool()>& add) {
    Visibility before = found_;
    if (add()) return true;
    found_ = std::move(before);
    return false;
  }

  [[nodiscard]] bool addCondition(const Element& element, bool wanted) {
    if (hasSteps() && allOrNone([&] { return addParts(element, wanted); })) return true;
    const Shape& shape = element.tensor->type.shape;
    const auto fits = [](const sym::Expr& size, const sym::Expr& to) { return size == 1 || size == to; };
    if (shape.size() > shape_.size() || !std::equal(shape.rbegin(), shape.rend(), shape_.rbegin(), fits) ||
        element.indices != broadcastElement(element.tensor, indices_).indices) {
      return false;
    }
    found_.masks.emplace_back(element.tensor, wanted);
    return true;
  }

  [[nodiscard]] bool addParts(const Element& element, bool wanted) {
    if (uniformValue(builder_, element.tensor) == (wanted ? 1 : 0)) return true;
    if (const auto band = bandOf(element, wanted ? 1 : 0)) return addBand(element, *band);
    if (const auto source = throughView(builder_, element)) return addCondition(*source, wanted);
    const Node* node = builder_.producer(element.tensor);
    if (node == nullptr) return false;
    const auto operand = [&](size_t i) { return broadcastElement(node->inputs[i], element.indices); };
    if (node->is(ops::kNot)) return addCondition(operand(0), !wanted);
    if (node->is(wanted ? ops::kAnd : ops::kOr))
      return addCondition(operand(0), wanted) && addCondition(operand(1), wanted);
    if (!node->is(ops::kLess) && !node->is(ops::kLessEqual)) return false;
    const auto left = formulaOf(builder_, operand(0));
    const auto right = formulaOf(builder_, operand(1));
    if (!left || !right) return false;
    const sym::Expr slack = *right - *left - (node->is(ops::kLess) ? 1 : 0);
    return addNonNegative(wanted ? slack : -slack - 1);
  }

  std::optional<ConstantBand> bandOf(const Element& element, double inside) {
    if (!element.tensor->constant) return std::nullopt;
    const auto key = std::pair(element.tensor, inside);
    if (!known_.contains(key)) known_[key] = findBand(*element.tensor->constant, inside);
    return known_.at(key);
  }

  [[nodiscard]] bool addBand(const Element& element, const ConstantBand& band) {
    const sym::Expr lead = element.indices.back() - element.indices.rbegin()[1];
    return allOrNone([&] {
      return (band.leads.lowest == INT64_MIN || addNonNegative(lead - band.leads.lowest)) &&
             (band.leads.highest == INT64_MAX || addNonNegative(band.leads.highest - lead));
    });
  }

  [[nodiscard]] bool addNonNegative(const sym::Expr& slack) {
    if (sym::provesNonNegative(slack)) return true;
    const sym::Expr lead = indices_.back() - indices_.rbegin()[1];
    const auto isUniform = [&](const sym::Expr& bound) {
      return findsWindow_ && std::ranges::none_of(indices_, [&](const sym::Expr& index) {
               return index != 0 && dependsOn(bound, index);
             });
    };
    if (const sym::Expr most = slack + lead; isUniform(most)) {
      found_.mostLead = sym::min(found_.mostLead.value_or(most), most);
      return true;
    }
    const sym::Expr least = lead - slack;
    if (!isUniform(least)) return false;
    found_.leastLead = sym::max(found_.leastLead.value_or(least), least);
    return true;
  }

  const Builder& builder_;
  Shape shape_;
  sym::Exprs indices_;
  bool findsWindow_;
  KnownBands& known_;
  Visibility found_;
  int steps_ = 0;
};

/// The operator's window has a fixed width.
bool isWindow(const Visibility& seen) {
  return !seen.leastLead || !seen.mostLead || (*seen.mostLead - *seen.leastLead).constant().value_or(-1) >= 0;
}

void setVisibility(Builder& builder, ops::Attention& attention, const Visibility& seen) {
  attention.mask = nullptr;
  for (const auto& [mask, wanted] : seen.masks) {
    const Value isMet = wanted ? mask : builder.add(ops::kNot, {mask});
    attention.mask = attention.mask ? builder.add(ops::kAnd, {attention.mask, isMet}) : isMet;
  }
  const auto offset = seen.mostLead ? seen.mostLead : seen.leastLead;
  if (!offset) return;
  attention.offset = *offset == 0 ? nullptr : ops::sizes(builder, {*offset}, {});
  if (seen.mostLead) attention.after = 0;
  if (seen.leastLead) attention.before = (*offset - *seen.leastLead).offset();
}

bool placeMasks(Builder& builder, ops::Attention& attention, const Values& addends, KnownBands& known,
                bool findsWindow) {
  MaskReader reader(builder, attention.scoreShape(), findsWindow, known);
  if (attention.mask) reader.addMask(attention.mask);
  // Twice minus infinity is that again, so any number of masks that hide with it can be joined.
  const bool hides = attention.mask || attention.hasWindow();
  std::optional<double> hidden = hides ? std::optional(attention.hidden) : std::nullopt;
  Values biases;
  for (const Value& addend : addends) {
    if (uniformValue(builder, addend) == 0) continue;
    const bool mayJoin = !attention.fills && hidden.value_or(-INFINITY) == -INFINITY;
    const auto found = mayJoin ? reader.addBias(addend, hidden) : std::nullopt;
    if (!found) biases.push_back(addend);
    hidden = found ? found : hidden;
  }
  if (!isWindow(reader.visibility())) return placeMasks(builder, attention, addends, known, false);

  const auto widened = [&](const Value& x) { return ops::cast(builder, x, ops::workingType(x->type.dtype)); };
  Value bias;
  for (const Value& addend : biases) {
    const Value sum = bias ? ops::add(builder, widened(bias), widened(addend)) : addend;
    const sym::Expr count = sum->type.elementCount();
    if (count != addend->type.elementCount() && count != bias->type.elementCount()) return false;
    bias = sum;
  }
  attention.bias = bias;
  attention.hidden = hidden.value_or(attention.hidden);
  setVisibility(builder, attention, reader.visibility());
  return true;
}

}  // namespace

bool placeMasks(Builder& builder, ops::Attention& attention, const Values& addends, KnownBands& known) {
  return placeMasks(builder, attention, addends, known, !attention.hasWindow());
}

}  // namespace kiln::passes
