#include "passes/attention/stored_keys.h"

#include <algorithm>
#include <map>

#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "passes/attention/element.h"
#include "passes/common/views.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr size_t kMostKeyViews = 12;

/// The views of a tensor, taken again of what it was before a step that does the same to each element.
/// `sourceOf` gives that, or null if the node is no such step.
Value beforeStep(Builder& builder, const Value& tensor, const std::function<Value(const Node&)>& sourceOf) {
  ViewChain chain(builder, tensor);
  const Node* node = builder.producer(chain.source);
  chain.source = node != nullptr ? sourceOf(*node) : nullptr;
  return chain.source ? chain.replay(builder) : tensor;
}

Value beforeWidening(Builder& builder, const Value& tensor) {
  return beforeStep(builder, tensor, [](const Node& node) {
    const bool widens = node.is(ops::kCast) && ops::workingType(node.inputs[0]->type.dtype) == DType::F32 &&
                        node.outputs[0]->type.dtype == DType::F32;
    return widens ? node.inputs[0] : nullptr;
  });
}

/// The position of the operand, if the node scales it down by a moderate constant.
std::optional<size_t> scaledOperandOf(const Builder& builder, const Node& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const auto factor = factorOf(builder, node, i);
    if (factor && std::abs(*factor) <= 1 && std::abs(*factor) >= 0x1p-8) return i;
  }
  return std::nullopt;
}

void moveScaleToQueries(Builder& builder, ops::Attention& attention) {
  if (attention.queries->type.dtype != DType::F32 || attention.keys->type.dtype != DType::F32) return;
  attention.keys = beforeStep(builder, attention.keys, [&](const Node& node) -> Value {
    const auto position = scaledOperandOf(builder, node);
    if (!position) return nullptr;
    const Value factor = ops::scalar(DType::F32, *factorOf(builder, node, *position));
    attention.queries = ops::mul(builder, attention.queries, factor);
    return node.inputs[*position];
  });
}

/// Products of float16 cannot overflow their float32 sums, so the scores may as well take a factor of either.
void moveScalesToScores(Builder& builder, ops::Attention& attention) {
  if (!attention.scale || attention.queries->type.dtype != DType::F16 ||
      attention.keys->type.dtype != DType::F16)
    return;
  for (Value* operand : {&attention.queries, &attention.keys}) {
    *operand = beforeStep(builder, *operand, [&](const Node& node) -> Value {
      const auto position = scaledOperandOf(builder, node);
      if (!position) return nullptr;
      *attention.scale *= *factorOf(builder, node, *position);
      return node.inputs[*position];
    });
  }
}

/// The tensors of which this one repeats each head, by how often.
std::map<int64_t, Value> findUnrepeated(const Builder& builder, const Value& tensor) {
  const Shape& shape = tensor->type.shape;
  const size_t heads = shape.size() - 3;
  const sym::Exprs indices = indicesOver(shape);
  std::map<int64_t, Value> found;
  std::optional<Element> element = Element{tensor, indices};
  for (size_t views = 0; element && views < kMostKeyViews;
       ++views, element = throughView(builder, *element)) {
    Shape fewer = element->tensor->type.shape;
    if (fewer.size() != shape.size()) continue;
    const sym::Expr group = sym::floorDiv(shape[heads], fewer[heads]);
    sym::Exprs expected = indices;
    expected[heads] = sym::floorDiv(indices[heads], group);
    fewer[heads] *= group;
    if (group.isConstant() && fewer == shape && element->indices == expected)
      found.emplace(group.offset(), element->tensor);
  }
  return found;
}

}  // namespace

void readKeysAsStored(Builder& builder, ops::Attention& attention) {
  moveScaleToQueries(builder, attention);
  moveScalesToScores(builder, attention);
  attention.keys = beforeWidening(builder, attention.keys);
  attention.values = beforeWidening(builder, attention.values);
  const auto values = findUnrepeated(builder, attention.values);
  for (const auto& [group, keys] : findUnrepeated(builder, attention.keys)) {
    if (!values.contains(group)) continue;
    attention.keys = keys;
    attention.values = values.at(group);
  }
}

}  // namespace kiln::passes
