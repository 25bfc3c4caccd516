#include <algorithm>
#include <unordered_set>

#include "ops/algebra/matmul.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/layers/normalize.h"
#include "ops/windows/conv.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/common/constants.h"
#include "passes/common/rewriter.h"

// Each narrowed node is followed by a cast back to float32. A narrow user looks through that cast, so it is
// left only where something needs float32.

namespace kiln::passes {
namespace {

using namespace ir;

bool canFollow(const Node& node) {
  // A square, as in a variance, overflows early.
  if (node.is(ops::kMul)) return node.inputs[0] != node.inputs[1];
  if (node.is(ops::kDiv)) return node.inputs[1]->constant.has_value();
  return node.is(Trait::Picks) || node.is(Trait::FitsHalves);
}

/// Products, and lookups in a table of embeddings, which a product may share.
bool leads(const Node& node) {
  if (node.is(ops::kConv) || node.is(ops::kConvTranspose) || node.is(ops::kMatMul)) return true;
  if (!node.is(ops::kGather)) return false;
  const auto& table = node.inputs[0]->constant;
  return table && table->shape().size() == 2 && table->byteCount() > kSmallConstantBytes;
}

/// The positions of the inputs that change dtype with the result. Statistics keep their precision.
std::vector<size_t> floatOperandsOf(const Node& node) {
  if (node.is(ops::kBatchNorm)) return {0};
  std::vector<size_t> positions;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i]->type.dtype == DType::F32) positions.push_back(i);
  }
  return positions;
}

class Narrower {
 public:
  explicit Narrower(DType dtype) : dtype_(dtype) {}

  Values operator()(Builder& builder, const Node& node) {
    if (node.is(ops::kCast) && widened_.contains(node.inputs[0])) return {recast(builder, node)};
    if (node.outputs.at(0)->type.dtype != DType::F32 || !shouldNarrow(node)) return {};
    Values inputs = node.inputs;
    for (const size_t i : floatOperandsOf(node)) inputs[i] = narrow(builder, inputs[i]);
    const Value wide = ops::cast(builder, builder.add(*node.op, inputs, node.attributes), DType::F32);
    widened_.insert(wide);
    return {wide};
  }

 private:
  bool shouldNarrow(const Node& node) {
    const std::vector<size_t> operands = floatOperandsOf(node);
    const auto isConstant = [&](size_t i) { return node.inputs[i]->constant.has_value(); };
    const auto isNarrow = [&](size_t i) { return widened_.contains(node.inputs[i]); };
    const auto isFree = [&](size_t i) { return isConstant(i) || isNarrow(i); };
    const auto fits = [&](size_t i) { return !isConstant(i) || narrowConstant(node.inputs[i]); };
    const bool follows =
        canFollow(node) && std::ranges::any_of(operands, isNarrow) && std::ranges::all_of(operands, isFree);
    return (follows || leads(node)) && std::ranges::all_of(operands, fits);
  }

  Value recast(Builder& builder, const Node& cast) {
    const DType to = cast.outputs[0]->type.dtype;
    return to == DType::F32 ? cast.inputs[0] : ops::cast(builder, narrow(builder, cast.inputs[0]), to);
  }

  /// Null if it does not fit.
  const Value& narrowConstant(const Value& constant) {
    const auto [entry, isNew] = narrowed_.try_emplace(constant);
    const Tensor& tensor = *constant->constant;
    if (isNew) entry->second = scaledConstant(tensor, dtype_, {1}, tensor.elementCount());
    return entry->second;
  }

  Value narrow(Builder& builder, const Value& value) {
    if (value->constant) return narrowConstant(value);
    const Node* producer = builder.producer(value);
    if (producer != nullptr && producer->is(ops::kCast) && producer->inputs[0]->type.dtype == dtype_) {
      return producer->inputs[0];
    }
    // A cast in a block that has ended has no producer any more.
    Value& cast = narrowed_[value];
    if (!cast || builder.producer(cast) == nullptr) cast = ops::cast(builder, value, dtype_);
    return cast;
  }

  DType dtype_;
  std::unordered_set<Value> widened_;
  std::unordered_map<Value, Value> narrowed_;
};

}  // namespace

Module toMixedPrecision(const Module& module, DType dtype) {
  if (dtype != DType::F16 && dtype != DType::BF16) {
    throw InputError("mixed precision needs float16 or bfloat16, not {}", longName(dtype));
  }
  return rewrite(foldConstants(module), Narrower(dtype));
}

}  // namespace kiln::passes
