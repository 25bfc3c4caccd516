#include <algorithm>

#include "ops/algebra/matmul.h"
#include "ops/elementwise/elementwise.h"
#include "ops/layers/normalize.h"
#include "ops/movement/movement.h"
#include "passes/attention/attention_passes.h"
#include "passes/attention/element.h"
#include "passes/attention/masks.h"
#include "passes/attention/stored_keys.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;
using ops::Attention;

constexpr int kMostScoreSteps = 10;

Shape leadingOf(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

/// A tensor whose leading axes broadcast to `leading`. Exporters merge and split those axes between the
/// steps.
struct Framed {
  Value tensor;
  Shape leading;

  /// Whether at most the heads share it. Otherwise it is a weight to the rows of the batch, and they do
  /// better as one product.
  bool isPerBatch() const {
    const Shape own = leadingOf(tensor->type.shape);
    return !tensor->constant && own.size() == leading.size() &&
           (own.empty() || std::equal(own.begin(), own.end() - 1, leading.begin()));
  }

  Value in(Builder& builder, const Shape& frame, bool mayBroadcast) const {
    if (frame == leading && mayBroadcast) return tensor;
    const auto withMatrix = [&](Shape shape) {
      for (const int64_t axis : {tensor->type.rank() - 2, tensor->type.rank() - 1})
        shape.push_back(axis < 0 ? 1 : tensor->type.shape[axis]);
      return shape;
    };
    return ops::reshape(builder, ops::broadcastTo(builder, tensor, withMatrix(leading)), withMatrix(frame));
  }
};

/// The steps from a product to a softmax. They must come in the order of the fields.
struct Scoring {
  Framed queries;
  Framed transposedKeys;
  double scale = 1;
  /// A tanh has come, and what multiplies it next is the cap.
  bool awaitsCap = false;
  double softCap = 0;
  std::optional<Framed> mask;
  bool maskHides = false;
  double fill = 0;
  std::vector<Framed> addends;
};

bool multipliesMatrices(const Node& node) {
  const bool isProduct = node.is(ops::kMatMul) || node.is(ops::kWideningMatMul) || node.is(ops::kMixedMatMul);
  return isProduct && ops::workingType(node.outputs[0]->type.dtype) == DType::F32 &&
         node.inputs[0]->type.rank() >= 2 && node.inputs[1]->type.rank() >= 2;
}

bool widensHalves(const Node& node) {
  return node.is(ops::kCast) && node.outputs[0]->type.dtype == DType::F32 &&
         ops::workingType(node.inputs[0]->type.dtype) == DType::F32;
}

bool isSoftmaxOfRows(const Node& node) {
  return node.is(ops::kSoftmax) &&
         node.attributes.get<Integers>("axes") == Integers{node.inputs[0]->type.rank() - 1};
}

bool regroupsMatrices(const Node& node) {
  if (!node.is(ops::kReshape)) return false;
  const Shape& from = node.inputs[0]->type.shape;
  const Shape& to = node.outputs[0]->type.shape;
  return from.size() >= 2 && to.size() >= 2 && std::equal(from.end() - 2, from.end(), to.end() - 2);
}

class AttentionMatcher {
 public:
  AttentionMatcher(Builder& builder, const std::unordered_map<Value, Uses>& uses)
      : b_(builder), uses_(uses) {}

  /// Gives the attention without its bias, and what is added to its scores.
  std::optional<std::pair<Attention, Values>> match(const Node& mixing) {
    const Shape leading = leadingOf(mixing.outputs[0]->type.shape);
    if (leadingOf(mixing.inputs[0]->type.shape) != leading) return std::nullopt;
    const Node* softmax = skipReshapes(mixing.inputs[0]);
    // With 16-bit operands, the operator rounds its weights too.
    const DType dtype = mixing.outputs[0]->type.dtype;
    if (dtype != DType::F32 && softmax != nullptr && softmax->is(ops::kCast) &&
        softmax->inputs[0]->type.dtype == DType::F32)
      softmax = skipReshapes(softmax->inputs[0]);
    const bool isGuarded = softmax != nullptr && softmax->is(ops::kSelect);
    if (isGuarded) softmax = skipNanGuard(*softmax);
    if (softmax == nullptr || !isSoftmaxOfRows(*softmax)) return std::nullopt;
    const auto scoring = matchScoring(producerOf(softmax->inputs[0]), 0);
    if (!scoring || scoring->awaitsCap || !scoring->transposedKeys.isPerBatch() ||
        !Framed{mixing.inputs[1], leading}.isPerBatch() ||
        (dtype != DType::F32 && scoring->queries.tensor->type.dtype != dtype)) {
      return std::nullopt;
    }
    return assemble({.guard = isGuarded ? Attention::Guard::Nan : Attention::Guard::None}, *scoring,
                    {mixing.inputs[1], leading}, dtype);
  }

 private:
  /// Null if anything else needs the value, which would then be computed twice.
  const Node* producerOf(const Value& value, int64_t count = 1) const {
    const auto found = uses_.find(value);
    return found != uses_.end() && found->second.count == count ? b_.producer(value) : nullptr;
  }

  const Node* skipReshapes(const Value& value) const {
    const Node* node = producerOf(value);
    while (node != nullptr && regroupsMatrices(*node)) node = producerOf(node->inputs[0]);
    return node;
  }

  /// Gives the softmax, if the select only puts zeros in place of its NaNs.
  const Node* skipNanGuard(const Node& select) const {
    const Value& weights = select.inputs[2];
    const Node* test = producerOf(select.inputs[0]);
    if (test == nullptr || uniformValue(b_, select.inputs[1]) != 0 ||
        weights->type != select.outputs[0]->type)
      return nullptr;
    if (test->is(ops::kIsNan) && test->inputs[0] == weights) return producerOf(weights, 2);
    const Node* inner = test->is(ops::kNot) ? producerOf(test->inputs[0]) : nullptr;
    const bool isUnequal =
        inner != nullptr && inner->is(ops::kEqual) && inner->inputs == Values{weights, weights};
    return isUnequal ? producerOf(weights, 3) : nullptr;
  }

  std::optional<Scoring> matchScoring(const Node* node, int steps) const {
    if (node == nullptr || steps > kMostScoreSteps) return std::nullopt;
    if (multipliesMatrices(*node)) {
      const Shape leading = leadingOf(node->outputs[0]->type.shape);
      return Scoring{{node->inputs[0], leading}, {node->inputs[1], leading}};
    }
    if (regroupsMatrices(*node) || widensHalves(*node))
      return matchScoring(producerOf(node->inputs[0]), steps + 1);
    if (!node->is(Trait::Elementwise)) return std::nullopt;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->inputs[i]->type != node->outputs[0]->type) continue;
      auto scoring = matchScoring(producerOf(node->inputs[i]), steps + 1);
      if (scoring && addStep(*scoring, *node, i)) return scoring;
    }
    return std::nullopt;
  }

  /// The scores are the node's operand at `position`.
  bool addStep(Scoring& s, const Node& node, size_t position) const {
    const Shape leading = leadingOf(node.outputs[0]->type.shape);
    const auto factor = factorOf(b_, node, position);
    if (s.awaitsCap) {
      s.awaitsCap = false;
      s.softCap = factor.value_or(0);
      s.scale *= s.softCap;
      return s.softCap > 0 && std::isnormal(static_cast<float>(s.scale));
    }
    if (node.is(ops::kAdd)) {
      s.addends.push_back({node.inputs[1 - position], leading});
      return true;
    }
    if (s.mask || !s.addends.empty()) return false;
    if (const auto fill =
            node.is(ops::kSelect) ? uniformValue(b_, node.inputs[3 - position]) : std::nullopt) {
      s.mask = {node.inputs[0], leading};
      s.maskHides = position == 2;
      s.fill = *fill;
      return true;
    }
    if (s.softCap > 0) return false;
    s.awaitsCap = node.is(ops::kTanh);
    // An earlier factor over 1 could have overflowed.
    if (!factor || std::abs(s.scale) > 1) return s.awaitsCap;
    s.scale *= *factor;
    return std::isnormal(static_cast<float>(s.scale));
  }

  std::pair<Attention, Values> assemble(Attention attention, const Scoring& s, const Framed& values,
                                        DType dtype) {
    // Where the leading axes are split furthest, masks broadcast without a copy.
    Shape frame = s.queries.leading.empty() ? Shape{1} : s.queries.leading;
    std::vector<Framed> masks = s.addends;
    if (s.mask) masks.push_back(*s.mask);
    for (const Framed& mask : masks) frame = mask.leading.size() >= frame.size() ? mask.leading : frame;

    const Value transposed = s.transposedKeys.in(b_, frame, false);
    Integers swapped = axisRange(0, transposed->type.rank());
    std::swap(swapped.rbegin()[0], swapped.rbegin()[1]);
    attention.queries = ops::cast(b_, s.queries.in(b_, frame, false), dtype);
    attention.keys = ops::transpose(b_, transposed, swapped);
    attention.values = values.in(b_, frame, false);
    attention.scale = s.scale;
    attention.softCap = s.softCap;
    if (s.mask) {
      attention.mask = s.mask->in(b_, frame, true);
      if (s.maskHides) attention.mask = b_.add(ops::kNot, {attention.mask});
      attention.hidden = s.fill;
      attention.fills = true;
    }
    Values addends;
    for (const Framed& addend : s.addends) addends.push_back(addend.in(b_, frame, true));
    return {attention, addends};
  }

  Builder& b_;
  const std::unordered_map<Value, Uses>& uses_;
};

}  // namespace

Module findAttention(const Module& module) {
  const auto uses = usesIn(module);
  KnownBands known;
  return rewrite(module, [&](Builder& builder, Node& node) -> Values {
    std::optional<std::pair<Attention, Values>> found;
    if (multipliesMatrices(node)) found = AttentionMatcher(builder, uses).match(node);
    if (node.is(ops::kAttention)) {
      const auto attention = Attention::of(node);
      found = {attention, attention.bias ? Values{attention.bias} : Values()};
    }
    if (!found || !placeMasks(builder, found->first, found->second, known)) return {};
    readKeysAsStored(builder, found->first);
    return ops::attention(builder, found->first);
  });
}

}  // namespace kiln::passes
