#include <algorithm>
#include <utility>

#include "ops/common/constants.h"
#include "ops/movement/movement.h"
#include "ops/movement/pad.h"
#include "ops/windows/conv.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/arithmetic/shuffle.h"
#include "passes/common/rewriter.h"
#include "sym/bounds.h"

// Space-to-batch moves the last digit of each spatial index into the batch. A convolution of that is a
// dilated convolution of the tensor with those digits put back. So the pass looks for a tensor before the
// convolution and one after it that are mere transposes of the dilated convolution's input and result.

namespace kiln::passes {
namespace {

using namespace ir;
using sym::Exprs;
using Path = std::vector<const Node*>;

constexpr size_t kMaxPathLength = 8;

/// A digit of the convolution's batch, and the axis that it belongs to: a spatial one, or else 0.
struct BatchDigit {
  sym::Expr size;
  size_t home = 0;
};
using Blocking = std::vector<BatchDigit>;

Blocking blockingOf(const Shuffle& input) {
  Blocking blocking;
  for (const Digit& digit : input[0]) {
    BatchDigit& entry = blocking.emplace_back(BatchDigit{digit.size});
    for (size_t axis = 2; axis < input.size(); ++axis) {
      const bool isBelow = !input[axis].empty() && input[axis].back().axis == digit.axis &&
                           input[axis].back().stride == digit.size;
      if (isBelow && digit.size.isConstant() && digit.stride == 1) entry.home = axis;
    }
  }
  return blocking;
}

/// A tensor at the far end of a path, as the dilated convolution sees it.
struct End {
  Value value;
  /// Transposing `value` by this and reshaping it gives `shape`.
  Integers permutation;
  Shape shape;
  /// The axes of `value` that are each one whole spatial axis, and which one.
  std::map<int64_t, size_t> spatialAxes;

  bool isSpatial(size_t axis) const { return spatialAxes.contains(static_cast<int64_t>(axis)); }
};

/// `shuffle` leads from `value` to the convolution's input or result.
std::optional<End> unblock(const Value& value, Shuffle shuffle, const Blocking& blocking) {
  const Digits batch = std::exchange(shuffle[0], {});
  if (!std::ranges::equal(batch, blocking, {}, &Digit::size, &BatchDigit::size)) return std::nullopt;
  for (size_t i = 0; i < batch.size(); ++i) shuffle[blocking[i].home].push_back(batch[i]);
  End end{value};
  Digits all;
  for (size_t axis = 0; axis < shuffle.size(); ++axis) {
    const Digits& digits = shuffle[axis];
    sym::Expr& size = end.shape.emplace_back(1);
    for (const Digit& digit : digits) size *= digit.size;
    if (axis >= 2 && !digits.empty() && value->type.shape[digits[0].axis] == size)
      end.spatialAxes[digits[0].axis] = axis - 2;
    all.insert(all.end(), digits.begin(), digits.end());
  }
  const auto permutation = permutationOf(all, value->type.shape);
  if (!permutation) return std::nullopt;
  end.permutation = *permutation;
  return end;
}

/// The path runs from the convolution outwards, and `value` is at its far end.
std::optional<Shuffle> shuffleFrom(const Value& value, const Path& path, bool backwards) {
  std::optional<Shuffle> shuffle = wholeAxes(value->type.shape);
  for (size_t i = path.size(); shuffle && i-- > 0;) shuffle = follow(*shuffle, *path[i], backwards);
  return shuffle;
}

struct Atrous {
  Node conv;
  ops::Window window;
  End input;
  End output;
};

/// False if the convolution skips elements of a blocked axis, or if nothing is blocked.
bool dilate(ops::Window& window, const Blocking& blocking) {
  bool isDilated = false;
  for (const auto& [size, home] : blocking) {
    if (home == 0) continue;
    if (window.strides[home - 2] != 1) return false;
    window.dilations[home - 2] *= size.offset();
    window.padsBefore[home - 2] *= size;
    window.padsAfter[home - 2] *= size;
    isDilated = true;
  }
  return isDilated;
}

void absorbPadding(Atrous& atrous, const Node* pad) {
  if (pad == nullptr || !pad->is(ops::kPad) || ops::soleElement(pad->inputs[1]) != 0.0) return;
  const auto& before = pad->attributes.get<Exprs>("before");
  const auto& after = pad->attributes.get<Exprs>("after");
  for (size_t axis = 0; axis < before.size(); ++axis) {
    const bool adds = sym::provesNonNegative(before[axis]) && sym::provesNonNegative(after[axis]);
    if (atrous.input.isSpatial(axis) ? !adds : (before[axis] != 0 || after[axis] != 0)) return;
  }
  atrous.input.value = pad->inputs[0];
  for (const auto& [axis, spatial] : atrous.input.spatialAxes) {
    atrous.window.padsBefore[spatial] += before[axis];
    atrous.window.padsAfter[spatial] += after[axis];
    atrous.input.shape[spatial + 2] = pad->inputs[0]->type.shape[axis];
  }
}

void absorbCropping(Atrous& atrous, const Node* slice) {
  if (slice == nullptr || !slice->is(ops::kSlice)) return;
  const auto& starts = slice->attributes.get<Exprs>("starts");
  const auto& steps = slice->attributes.get<Exprs>("steps");
  const Shape& whole = atrous.output.value->type.shape;
  const Shape& kept = slice->outputs[0]->type.shape;
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    const bool crops = atrous.output.isSpatial(axis) && sym::provesLess(0, kept[axis]);
    if (steps[axis] != 1 || (!crops && (starts[axis] != 0 || kept[axis] != whole[axis]))) return;
  }
  for (const auto& [axis, spatial] : atrous.output.spatialAxes) {
    const int64_t stride = atrous.window.strides[spatial];
    atrous.window.padsBefore[spatial] += -starts[axis] * stride;
    atrous.window.padsAfter[spatial] += (starts[axis] + kept[axis] - whole[axis]) * stride;
  }
  atrous.output.value = slice->outputs[0];
}

Value transposed(Builder& builder, const Value& x, const Integers& permutation) {
  return std::ranges::is_sorted(permutation) ? x : ops::transpose(builder, x, permutation);
}

Value reshaped(Builder& builder, const Value& x, const Shape& shape) {
  return x->type.shape == shape ? x : ops::reshape(builder, x, shape);
}

Value addDilatedConvolution(Builder& builder, const Atrous& atrous) {
  const auto& [conv, window, input, output] = atrous;
  builder.setOrigin(conv.origin);
  const Value x = reshaped(builder, transposed(builder, input.value, input.permutation), input.shape);
  const Value y = ops::conv(builder, x, conv.inputs[1], conv.inputs.size() > 2 ? conv.inputs[2] : nullptr,
                            window, conv.attributes.get<int64_t>("groups"));
  Shape shape;
  Integers inverse(output.permutation.size());
  for (const int64_t axis : output.permutation) {
    inverse[axis] = std::ssize(shape);
    shape.push_back(output.value->type.shape[axis]);
  }
  return transposed(builder, reshaped(builder, y, shape), inverse);
}

/// A pattern is matched at its convolution and replaced at its last node, where all its sizes are known.
class Flattener {
 public:
  explicit Flattener(const Module& module) : uses_(usesIn(module)) {}

  Values operator()(Builder& builder, const Node& node) {
    if (const auto found = matches_.extract(node.outputs.at(0)))
      return {addDilatedConvolution(builder, found.mapped())};
    if (!node.is(ops::kConv)) return {};
    if (auto atrous = match(builder, node)) {
      absorbPadding(*atrous, builder.producer(atrous->input.value));
      absorbCropping(*atrous, soleUserOf(atrous->output.value));
      matches_.emplace(atrous->output.value, *atrous);
    }
    return {};
  }

 private:
  const Node* soleUserOf(const Value& value) { return uses_[value].count == 1 ? uses_[value].user : nullptr; }

  /// Tries the longest paths first, which reach the padding and the cropping.
  std::optional<Atrous> match(const Builder& builder, const Node& conv) {
    Path path;
    for (const Node* node = builder.producer(conv.inputs[0]);
         node != nullptr && isShuffle(*node) && path.size() < kMaxPathLength;
         node = builder.producer(node->inputs[0])) {
      path.push_back(node);
    }
    for (; !path.empty(); path.pop_back()) {
      const Value& source = path.back()->inputs[0];
      const auto shuffle = shuffleFrom(source, path, /*backwards=*/false);
      if (!shuffle) continue;
      const Blocking blocking = blockingOf(*shuffle);
      ops::Window window = ops::Window::of(conv.attributes, conv.inputs[0]->type);
      const auto input = dilate(window, blocking) ? unblock(source, *shuffle, blocking) : std::nullopt;
      const auto output = input ? findOutput(conv, blocking) : std::nullopt;
      if (output) return Atrous{conv, window, *input, *output};
    }
    return std::nullopt;
  }

  std::optional<End> findOutput(const Node& conv, const Blocking& blocking) {
    Path path;
    for (const Node* node = soleUserOf(conv.outputs[0]);
         node != nullptr && isShuffle(*node) && path.size() < kMaxPathLength;
         node = soleUserOf(node->outputs[0])) {
      path.push_back(node);
    }
    for (; !path.empty(); path.pop_back()) {
      const Value& result = path.back()->outputs[0];
      const auto shuffle = shuffleFrom(result, path, /*backwards=*/true);
      if (auto output = shuffle ? unblock(result, *shuffle, blocking) : std::nullopt) return output;
    }
    return std::nullopt;
  }

  std::unordered_map<Value, Uses> uses_;
  /// By the value that each replaces.
  std::unordered_map<Value, Atrous> matches_;
};

}  // namespace

Module flattenAtrousConvolutions(const Module& module) { return rewrite(module, Flattener(module)); }

}  // namespace kiln::passes
