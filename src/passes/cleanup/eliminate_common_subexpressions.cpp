#include <algorithm>
#include <bit>

#include "ir/content_hash.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "passes/arithmetic/prerequisites.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/rewriter.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// The type and the first few elements, which tell most weights apart without reading them.
std::string glimpseOf(const Tensor& tensor) {
  constexpr int64_t kElements = 16;
  const int64_t bytes = byteSize(tensor.dtype());
  std::string glimpse = tensor.typeString();
  for (int64_t element = 0; element < std::min(kElements, tensor.elementCount()); ++element) {
    int64_t offset = 0;
    int64_t rest = element;
    for (size_t axis = tensor.shape().size(); axis-- > 0; rest /= tensor.shape()[axis]) {
      offset += rest % tensor.shape()[axis] * tensor.strides()[axis];
    }
    glimpse.append(reinterpret_cast<const char*>(tensor.data() + offset * bytes), bytes);
  }
  return glimpse;
}

class ConstantPool {
 public:
  /// The first constant seen that equals this one.
  const Value& intern(const Value& constant) {
    Value& interned = interned_[constant];
    if (!interned) interned = find(constant);
    return interned;
  }

 private:
  /// Constants of one glimpse. Nothing is hashed until there is a second.
  struct Lookalikes {
    Value first;
    std::unordered_map<uint64_t, Value> byHash;
  };

  Value find(const Value& constant) {
    const Tensor& tensor = *constant->constant;
    Lookalikes& group = groups_[glimpseOf(tensor)];
    if (!group.first) return group.first = constant;
    if (group.byHash.empty()) group.byHash[contentHash(*group.first->constant)] = group.first;
    const auto [entry, isNew] = group.byHash.try_emplace(contentHash(tensor), constant);
    return !isNew && haveSameBytes(*entry->second->constant, tensor) ? entry->second : constant;
  }

  std::unordered_map<Value, Value> interned_;
  std::unordered_map<std::string, Lookalikes> groups_;
};

/// Numbers that are equal for equal calls, and seldom for others. Doubles go by their bits.
struct Fingerprint {
  std::vector<int64_t> words;

  void operator()(int64_t value) { words.push_back(value); }
  void operator()(double value) { words.push_back(std::bit_cast<int64_t>(value)); }
  void operator()(DType value) { words.push_back(static_cast<int64_t>(value)); }
  void operator()(const std::string& text) { words.insert(words.end(), text.begin(), text.end()); }
  void operator()(const Integers& values) { words.insert(words.end(), values.begin(), values.end()); }
  void operator()(const sym::Exprs& values) {
    for (const sym::Expr& value : values) words.push_back(static_cast<int64_t>(sym::hashOf(value)));
  }
};

std::vector<int64_t> fingerprintOf(const Node& node) {
  Fingerprint fingerprint{{reinterpret_cast<intptr_t>(node.op), std::ssize(node.inputs)}};
  for (const Value& input : node.inputs) fingerprint(reinterpret_cast<intptr_t>(input.get()));
  for (const auto& [name, attribute] : node.attributes) std::visit(fingerprint, attribute);
  return fingerprint.words;
}

Module mergeEqualNodes(const Module& module, bool (*mayMerge)(const Node&)) {
  ConstantPool constants;
  std::map<std::vector<int64_t>, Values> firstOutputs;
  return rewrite(module, [&](Builder& builder, Node& node) -> Values {
    if (node.outputs.empty() || !mayMerge(node)) return {};
    for (Value& input : node.inputs) {
      if (input->constant) input = constants.intern(input);
    }
    Values& candidates = firstOutputs[fingerprintOf(node)];
    for (const Value& candidate : candidates) {
      // A node in a block that has ended has no producer any more.
      const Node* earlier = builder.producer(candidate);
      if (earlier != nullptr && earlier->attributes == node.attributes) return earlier->outputs;
    }
    candidates.push_back(node.outputs.front());
    return {};
  });
}

}  // namespace

Module eliminateCommonSubexpressions(const Module& module) {
  return mergeEqualNodes(module, [](const Node&) { return true; });
}

Module mergeEqualViews(const Module& module) {
  return mergeEqualNodes(module, [](const Node& node) {
    const bool isView =
        node.is(ops::kReshape) || node.is(ops::kTranspose) || node.is(ops::kSlice) || node.is(ops::kCast);
    return isView && !node.inputs[0]->constant;
  });
}

}  // namespace kiln::passes
