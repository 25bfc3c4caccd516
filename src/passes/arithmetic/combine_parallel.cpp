#include <algorithm>
#include <unordered_set>

#include "eval/evaluate.h"
#include "ir/structure.h"
#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/windows/conv.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/arithmetic/prerequisites.h"
#include "passes/common/constants.h"
#include "passes/regions/node_groups.h"
#include "passes/regions/regions.h"

namespace kiln::passes {
namespace {

using namespace ir;
using sym::Exprs;
using UseMap = std::unordered_map<Value, Uses>;
/// The corresponding node of each branch.
using Branches = std::vector<const Node*>;

/// Where the output channels are in a product's weights and in its result.
int64_t weightAxisOf(const Node& product) {
  return product.is(ops::kConv) ? 0 : product.inputs[1]->type.rank() - 1;
}
int64_t resultAxisOf(const Node& product) {
  return product.is(ops::kConv) ? 1 : product.outputs[0]->type.rank() - 1;
}
sym::Expr widthOf(const Node& product) { return product.inputs[1]->type.shape[weightAxisOf(product)]; }

/// Equal for products that differ only in their weights and their width.
std::pair<Value, Exprs> likenessOf(const Node& product) {
  Exprs traits = product.inputs[1]->type.shape;
  traits[weightAxisOf(product)] = byteSize(product.outputs[0]->type.dtype);
  if (product.is(ops::kConv)) {
    const auto window = ops::Window::of(product.attributes, product.inputs[0]->type);
    for (size_t axis = 0; axis < window.strides.size(); ++axis) {
      traits.insert(traits.end(), {window.strides[axis], window.dilations[axis], window.padsBefore[axis],
                                   window.padsAfter[axis]});
    }
  }
  return {product.inputs[0], traits};
}

Value join(Builder& builder, const Values& parts, int64_t axis) {
  const Node concat{&ops::kConcat, parts, {{"axis", axis}}};
  if (!eval::isConstant(concat)) return ops::concat(builder, parts, axis);
  return makeConstant(eval::evaluateConstant(concat)[0]);
}

/// A constant of one element or of `width`, as `width` elements followed by axes of size 1.
Value spread(const Value& constant, int64_t width, int64_t axisFromEnd) {
  Tensor::Dims shape(axisFromEnd + 1, 1);
  Tensor::Dims strides(axisFromEnd + 1, 0);
  shape[0] = width;
  strides[0] = constant->constant->elementCount() == 1 ? 0 : 1;
  return makeConstant(constant->constant->contiguous().view(shape, strides));
}

/// Joins parts of one shape along a new first axis, with axes of size 1 after it to make up the rank.
Value stack(Builder& builder, Values parts, int64_t rank) {
  for (Value& part : parts) {
    Shape shape = part->type.shape;
    shape.insert(shape.begin(), rank - part->type.rank(), 1);
    const Node reshape{&ops::kReshape, {part}, {{"shape", shape}}};
    part = part->constant ? makeConstant(eval::evaluateConstant(reshape)[0])
                          : ops::reshape(builder, part, shape);
  }
  return join(builder, parts, 0);
}

Value addBatchedProduct(Builder& builder, const Branches& products) {
  const Value& x = products.front()->inputs[0];
  Values weights;
  for (const Node* product : products) weights.push_back(product->inputs[1]);
  return builder.add(*products.front()->op,
                     {x, stack(builder, weights, std::max<int64_t>(x->type.rank(), 2) + 1)});
}

Value addWideProduct(Builder& builder, const Branches& products) {
  const Node& first = *products.front();
  const Value zero = ops::scalar(first.outputs[0]->type.dtype, 0);
  Values weights;
  Values biases;
  bool hasBias = false;
  for (const Node* product : products) {
    const bool isBiased = product->is(ops::kConv) && product->inputs.size() > 2;
    weights.push_back(product->inputs[1]);
    biases.push_back(isBiased ? product->inputs[2] : spread(zero, widthOf(*product).offset(), 0));
    hasBias = hasBias || isBiased;
  }
  Values inputs{first.inputs[0], join(builder, weights, weightAxisOf(first))};
  if (hasBias) inputs.push_back(join(builder, biases, 0));
  return builder.add(*first.op, inputs, first.attributes);
}

/// Whether `step` does to `x` what `model` does to its own operand, but for a constant per channel.
bool followsAlike(const Node& step, const Value& x, const Node& model, int64_t axisFromEnd) {
  // Quantisation with one scale for each channel of the result could no longer be done in integers.
  const bool joins = step.is(Trait::Elementwise) && !step.is(Trait::NeedsRounding);
  if (!joins || step.op != model.op || step.attributes != model.attributes ||
      step.outputs[0]->type.shape != x->type.shape) {
    return false;
  }
  return std::ranges::equal(step.inputs, model.inputs, [&](const Value& own, const Value& models) {
    return models->constant ? own->type.dtype == models->type.dtype && isPerChannel(own, axisFromEnd)
                            : own == x;
  });
}

class Combiner {
 public:
  Combiner(const Block& block, const UseMap& moduleUses, int64_t leastBranches, bool toBatch)
      : block_(block),
        moduleUses_(moduleUses),
        leastBranches_(leastBranches),
        toBatch_(toBatch),
        uses_(usesIn(block)) {}

  Block run(bool (*isProduct)(const Node&)) {
    for (const std::vector<size_t>& members : groupBranches(findCandidates(isProduct))) {
      Branches branches;
      for (const size_t member : members) branches.push_back(&block_.nodes[member]);
      if (std::ssize(branches) >= leastBranches_) {
        combine(branches);
        continue;
      }
      for (const Node* node : branches) {
        if (!combinedSteps_.contains(node)) builder_.append(*node);
      }
    }
    return builder_.finish(block_.parameters, block_.results);
  }

 private:
  /// Like products of one input.
  struct Family {
    int64_t size = 0;
    /// A node of each group that they have formed so far.
    std::vector<size_t> groups;
  };

  /// The family of each node that has one.
  std::vector<Family*> findCandidates(bool (*isProduct)(const Node&)) {
    std::vector<Family*> families;
    for (const Node& node : block_.nodes) {
      noteWidening(node);
      const bool fits = isProduct(node) && widthOf(node).constant() > 0 && canJoin(node.inputs[1]);
      families.push_back(fits ? &families_[likenessOf(node)] : nullptr);
      if (fits) ++families.back()->size;
    }
    return families;
  }

  /// Weights that are stored narrow are widened once, at load, but only if nothing stands before the product.
  void noteWidening(const Node& node) {
    if (isStructural(*node.op) || node.inputs.empty()) return;
    const Value& source = node.inputs[0];
    const bool widens =
        source->constant && byteSize(source->type.dtype) < byteSize(node.outputs[0]->type.dtype);
    const bool passesOn = widened_.contains(source) &&
                          std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                                      [](const Value& input) { return input->constant.has_value(); });
    if (widens || passesOn) widened_.insert(node.outputs[0]);
  }

  bool canJoin(const Value& weights) const {
    if (!weights->constant) return !widened_.contains(weights);
    const auto found = moduleUses_.find(weights);
    return found == moduleUses_.end() || mayRewrite(weights, found->second.count);
  }

  std::vector<std::vector<size_t>> groupBranches(const std::vector<Family*>& families) const {
    // Products that each depend on the last would otherwise each try all the earlier ones.
    constexpr size_t kMaxGroupsPerFamily = 8;
    NodeGroups groups;
    for (size_t position = 0; position < families.size(); ++position) {
      groups.add(block_.nodes[position]);
      Family* family = families[position];
      if (family == nullptr || family->size < leastBranches_) continue;
      const bool joined =
          std::ranges::any_of(family->groups, [&](size_t other) { return groups.joinIndependent(other); });
      if (!joined && family->groups.size() < kMaxGroupsPerFamily) family->groups.push_back(position);
    }
    return groups.inOrder();
  }

  /// The slices make the very values that the branches did, so their users stay as they are.
  void combine(Branches branches) {
    builder_.setOrigin(branches.front()->origin);
    const int64_t axis = resultAxisOf(*branches.front());
    const auto isAsWide = [&](const Node* product) {
      return widthOf(*product) == widthOf(*branches.front());
    };
    const bool stacks = toBatch_ && std::ranges::all_of(branches, isAsWide);
    Value wide = stacks ? addBatchedProduct(builder_, branches) : addWideProduct(builder_, branches);
    for (Branches steps; !(steps = nextSteps(branches, axis)).empty(); branches = steps) {
      wide = addWideStep(steps, wide, axis);
      combinedSteps_.insert(steps.begin(), steps.end());
    }
    if (stacks) {
      unstack(wide, branches);
    } else {
      split(wide, branches, axis);
    }
  }

  void unstack(const Value& batch, const Branches& branches) {
    for (int64_t i = 0; i < std::ssize(branches); ++i) {
      const Node& branch = *branches[i];
      builder_.append({&ops::kReshape,
                       {ops::sliceAxis(builder_, batch, 0, i, 1)},
                       {{"shape", branch.outputs[0]->type.shape}},
                       branch.outputs,
                       branch.origin});
    }
  }

  void split(const Value& wide, const Branches& branches, int64_t axis) {
    Exprs starts(wide->type.rank(), 0);
    for (const Node* branch : branches) {
      const Shape& sizes = branch->outputs[0]->type.shape;
      const Attributes slice{{"starts", starts}, {"steps", Exprs(sizes.size(), 1)}, {"sizes", sizes}};
      builder_.append({&ops::kSlice, {wide}, slice, branch->outputs, branch->origin});
      starts[axis] += sizes[axis];
    }
  }

  /// The sole user of each branch, if they are in this block and all alike.
  Branches nextSteps(const Branches& branches, int64_t axis) {
    Branches steps;
    for (const Node* branch : branches) {
      const Value& x = branch->outputs[0];
      const auto [count, user] = uses_[x];
      const bool isHere =
          !std::less()(user, &block_.nodes.front()) && !std::less()(&block_.nodes.back(), user);
      if (count != 1 || !isHere) return {};
      steps.push_back(user);
      if (!followsAlike(*user, x, *steps.front(), x->type.rank() - 1 - axis)) return {};
    }
    return steps;
  }

  Value addWideStep(const Branches& steps, const Value& wide, int64_t axis) {
    const Node& first = *steps.front();
    Values inputs(first.inputs.size(), wide);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!first.inputs[i]->constant) continue;
      Values parts;
      for (const Node* step : steps) {
        const Type& type = step->outputs[0]->type;
        parts.push_back(spread(step->inputs[i], type.shape[axis].offset(), type.rank() - 1 - axis));
      }
      const int64_t rank = wide->type.rank();
      inputs[i] =
          rank > first.outputs[0]->type.rank() ? stack(builder_, parts, rank) : join(builder_, parts, 0);
    }
    return builder_.add(*first.op, inputs, first.attributes);
  }

  const Block& block_;
  const UseMap& moduleUses_;
  int64_t leastBranches_;
  bool toBatch_;
  UseMap uses_;
  Builder builder_;
  std::map<std::pair<Value, Exprs>, Family> families_;
  std::unordered_set<Value> widened_;
  std::unordered_set<const Node*> combinedSteps_;
};

Module combineParallel(const Module& module, int64_t leastBranches, bool toBatch,
                       bool (*isProduct)(const Node&)) {
  if (leastBranches < 1) throw InputError("min_num_branches must be at least 1, not {}", leastBranches);
  leastBranches = std::max<int64_t>(leastBranches, 2);
  const Module merged = mergeEqualViews(module);
  const UseMap uses = usesIn(merged);
  return transformBlocks(merged, [&](Block block) {
    if (std::ranges::count_if(block.nodes, isProduct) < leastBranches) return block;
    return Combiner(block, uses, leastBranches, toBatch).run(isProduct);
  });
}

}  // namespace

Module combineParallelConvolutions(const Module& module, int64_t leastBranches) {
  return combineParallel(module, leastBranches, /*toBatch=*/false, [](const Node& node) {
    return node.is(ops::kConv) && node.attributes.get<int64_t>("groups") == 1;
  });
}

Module combineParallelDense(const Module& module, int64_t leastBranches, bool toBatch) {
  return combineParallel(module, leastBranches, toBatch, [](const Node& node) {
    return (node.is(ops::kMatMul) || node.is(ops::kWideningMatMul)) && node.inputs[1]->type.rank() == 2;
  });
}

Module combineParallelBatchMatmuls(const Module& module, int64_t leastBranches) {
  return combineParallel(module, leastBranches, /*toBatch=*/false, [](const Node& node) {
    return node.is(ops::kMatMul) && node.inputs[1]->type.rank() > 2;
  });
}

}  // namespace kiln::passes
