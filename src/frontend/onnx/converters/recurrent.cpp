#include "frontend/onnx/batch_change.h"
#include "frontend/onnx/converters/microsoft/forms.h"
#include "frontend/onnx/gate_activations.h"
#include "frontend/onnx/loops.h"
#include "frontend/onnx/operators.h"
#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/quantization/quantize.h"

namespace kiln::frontend::onnx {
namespace {

using ir::Builder;
using ir::Value;
using ops::RecurrentCell;
using sym::Expr;

enum Slot : size_t {
  kData,
  kWeights,
  kRecurrence,
  kBias,
  kLengths,
  kInitialState,
  kPeepholes = 7,
  kWeightScale,
  kRecurrenceScale = 10
};

struct CellKind {
  int64_t gates;
  size_t states;
  std::vector<std::string_view> activations;
  ops::RecurrentStep* step;
  /// The matrices are bytes, stored transposed, and their other factors are quantised on each run.
  bool isQuantized = false;
};

class Recurrence {
 public:
  Recurrence(Context& context, const CellKind& kind)
      : context_(context),
        builder_(context.builder),
        kind_(kind),
        isBatchFirst_(context.flag("layout")),
        direction_(context.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        activations_(gateActivations(context, kind.activations, directions_)),
        data_(timeFirst(kData)),
        hidden_(context.ofRank(kRecurrence, 3)->type.shape[kind.isQuantized ? 1 : 2]) {}

  /// The hidden state at every step, and then the last value of each state.
  ir::Values convert() {
    std::vector<ir::Values> parts(1 + kind_.states);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const Trip result = run(direction);
      parts[0].push_back(ops::unsqueeze(builder_, result.stacked[0], {1}));
      for (size_t i = 0; i < kind_.states; ++i)
        parts[1 + i].push_back(ops::unsqueeze(builder_, tensorOf(result.carried[i]), {0}));
    }
    ir::Values outputs;
    for (const ir::Values& part : parts) {
      const Value joined = ops::cast(builder_, ops::concat(builder_, part, -3), context_[kData]->type.dtype);
      outputs.push_back(isBatchFirst_ ? moveAxis(builder_, joined, -2, 0) : joined);
    }
    return outputs;
  }

 private:
  Value widen(const Value& x) const { return ops::cast(builder_, x, ops::workingType(x->type.dtype)); }

  Value timeFirst(size_t slot) const {
    const Value x = widen(context_.ofRank(slot, 3));
    return isBatchFirst_ ? moveAxis(builder_, x, 0, 1) : x;
  }

  /// One direction's part of an input, which must have this shape. Null if the input is omitted.
  Value weights(size_t slot, int64_t direction, const ir::Shape& shape) const {
    if (!context_.has(slot)) return nullptr;
    const ir::Type& type = context_.ofRank(slot, 1 + std::ssize(shape))->type;
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      context_.requireEqual(
          type.shape[axis], axis == 0 ? directions_ : shape[axis - 1],
          fmt::format("has a size of {{}} on axis {} of input {}, where it needs {{}}", axis, slot));
    }
    return sliceAt(builder_, widen(context_[slot]), 0, direction);
  }

  /// One direction's weights or recurrence, as [depth, gates * hidden].
  Value matrix(size_t slot, int64_t direction, const Expr& depth) const {
    const Expr width = kind_.gates * hidden_;
    context_.ofRank(slot, 3);
    if (!kind_.isQuantized) return ops::transpose(builder_, weights(slot, direction, {width, depth}), {1, 0});
    const auto parameter = [&](size_t at) {
      return weights(at, direction, context_[at]->type.rank() == 1 ? ir::Shape() : ir::Shape{width});
    };
    const size_t scale = slot == kWeights ? kWeightScale : kRecurrenceScale;
    return builder_.add(ops::kDequantize,
                        {weights(slot, direction, {depth, width}), parameter(scale), parameter(scale + 1)});
  }

  /// What a matrix is multiplied by in the place of `x`.
  Value factor(const Context& context, const Value& x) const {
    if (!kind_.isQuantized) return x;
    return context.builder.add(ops::kDequantize, context.convertAs("DynamicQuantizeLinear", {x}));
  }

  Data initialStates(int64_t direction) const {
    const ir::Shape shape{data_->type.shape[1], hidden_};
    Data states;
    for (size_t slot = kInitialState; slot < kInitialState + kind_.states; ++slot) {
      const Value state =
          context_.has(slot)
              ? repeatOverBatch(context_, sliceAt(builder_, timeFirst(slot), 0, direction), shape)
              : ops::scalar(data_->type.dtype, 0);
      states.emplace_back(ops::broadcastTo(builder_, state, shape));
    }
    return states;
  }

  /// The input's share of all gates at all steps, as one product outside the loop.
  Value project(int64_t direction, RecurrentCell& cell) const {
    const Expr width = kind_.gates * hidden_;
    const Value rows = factor(context_, data_);
    Value sums = ops::matmul(builder_, rows, matrix(kWeights, direction, data_->type.shape[2]));
    const Value biases = weights(kBias, direction, {2 * width});
    if (!biases) return sums;
    const Value own = cell.gates(builder_, biases, 0, kind_.gates);
    const Value recurrent = cell.gates(builder_, biases, kind_.gates, kind_.gates);
    if (cell.resetsLast) cell.recurrentBias = recurrent;
    return ops::add(builder_, sums, cell.recurrentBias ? own : ops::add(builder_, own, recurrent));
  }

  Trip run(int64_t direction) const {
    const size_t functions = kind_.activations.size();
    RecurrentCell cell{.hidden = hidden_,
                       .recurrence = matrix(kRecurrence, direction, hidden_),
                       .peepholes = weights(kPeepholes, direction, {3 * hidden_}),
                       .activations = std::span(activations_).subspan(direction * functions, functions),
                       .resetsLast = context_.flag("linear_before_reset"),
                       .couplesGates = context_.flag("input_forget")};
    if (context_.hasAttribute("clip")) cell.clip = context_.real("clip");
    const Value projected = project(direction, cell);
    const Expr& steps = data_->type.shape[0];
    const bool isReversed = direction == 1 || direction_ == "reverse";
    Trip result =
        addLoop(context_, steps, initialStates(direction),
                [&](Context& inner, const Expr& trip, const Data& carried) {
                  return step(inner, cell, projected, isReversed ? steps - 1 - trip : trip, carried);
                });
    if (isReversed) result.stacked[0] = reverseFirstAxis(builder_, result.stacked[0]);
    return result;
  }

  Trip step(const Context& inner, const RecurrentCell& cell, const Value& projected, const Expr& time,
            const Data& carried) const {
    Builder& builder = inner.builder;
    ir::Values states;
    for (const Datum& state : carried) states.push_back(tensorOf(state));
    // Only an LSTM is quantised, and its step does nothing with the hidden state but multiply it.
    ir::Values previous = states;
    previous[0] = factor(inner, states[0]);
    ir::Values next = kind_.step(builder, cell, sliceAt(builder, projected, 0, time), previous);
    Value output = next[0];
    if (context_.has(kLengths)) {
      // Past its own length a sequence keeps its states and gives zeros.
      const Value lengths =
          ops::unsqueeze(builder, ops::cast(builder, context_.ofRank(kLengths, 1), DType::I64), {1});
      const Value isRunning = ops::less(builder, ops::sizes(builder, {time}, {}), lengths);
      output = ops::select(builder, isRunning, output, ops::scalar(output->type.dtype, 0));
      for (size_t i = 0; i < next.size(); ++i) next[i] = ops::select(builder, isRunning, next[i], states[i]);
    }
    return {{next.begin(), next.end()}, {output}};
  }

  const Context& context_;
  Builder& builder_;
  const CellKind& kind_;
  bool isBatchFirst_;
  std::string_view direction_;
  int64_t directions_;
  std::vector<ops::Activation> activations_;
  /// [steps, batch, features]
  Value data_;
  Expr hidden_;
};

Converter recurrent(CellKind kind) {
  return [kind = std::move(kind)](Context& context) { return Recurrence(context, kind).convert(); };
}

}  // namespace

Converters recurrentConverters() {
  return {
      {"GRU", recurrent({3, 1, {"Sigmoid", "Tanh"}, ops::gruStep})},
      {"LSTM", recurrent({4, 2, {"Sigmoid", "Tanh", "Tanh"}, ops::lstmStep})},
      {"RNN", recurrent({1, 1, {"Tanh"}, ops::simpleStep})},
  };
}

Converters microsoft::recurrentConverters() {
  return {
      {"DynamicQuantizeLSTM", taking(12,
                                     {"activation_alpha", "activation_beta", "activations", "clip",
                                      "direction", "hidden_size", "input_forget"},
                                     recurrent({4, 2, {"Sigmoid", "Tanh", "Tanh"}, ops::lstmStep, true}))}};
}

}  // namespace kiln::frontend::onnx
