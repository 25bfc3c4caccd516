#include "ir/control_flow.h"

#include <utility>

#include "frontend/onnx/loops.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/packed_sequence.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/movement/pad.h"

namespace kiln::frontend::onnx {
namespace {

using sym::Expr;

struct Branch {
  Branch(const Context& context, std::string_view graph)
      : builder(&context.builder), outputs(context.inside(builder).convertGraph(graph)) {}

  void give(size_t output, const std::optional<ItemType>& items) {
    if (const auto* tensor = std::get_if<ir::Value>(&outputs[output])) results.push_back(*tensor);
    if (!items) return;
    const PackedSequence packed = pack(builder, outputs[output], *items);
    results.insert(results.end(), {packed.elements, packed.table});
  }

  FoldingBuilder builder;
  Data outputs;
  ir::Values results;
};

/// What holds for the items, if the outputs are sequences that may hold any.
std::optional<ItemType> mergedItems(const Datum& a, const Datum& b) {
  if (!isSequence(a)) {
    if (a.index() == b.index()) return std::nullopt;
    throw ModelError("gives an optional that is empty in one branch only, which is not supported");
  }
  const auto first = itemTypeOf(a);
  const auto second = itemTypeOf(b);
  auto items = join(first, second);
  // A size that only one branch gives may mean nothing outside it.
  for (size_t axis = 0; items && !(first && second) && axis < items->shape.size(); ++axis) {
    if (items->shape[axis] && !items->shape[axis]->isConstant()) items->shape[axis].reset();
  }
  return items;
}

/// PyTorch writes such an If for squeeze(dim).
void refuseRankThatFollowsSizes(const Datum& a, const Datum& b) {
  const auto* first = std::get_if<ir::Value>(&a);
  const auto* second = std::get_if<ir::Value>(&b);
  if (first == nullptr || second == nullptr || (*first)->type.rank() == (*second)->type.rank()) return;
  throw ModelError(
      "has branches that give {} and {}, so the rank of its result cannot be known\n"
      "  hint: its condition follows from sizes, so fix those with shapes= or --shape",
      (*first)->type.toString(), (*second)->type.toString());
}

Data conditional(Context& context) {
  const ir::Value condition = context.scalar(0);
  if (const auto known = context.constantIntegers(condition)) {
    return context.convertGraph(known->front() != 0 ? "then_branch" : "else_branch");
  }
  Branch then(context, "then_branch");
  Branch otherwise(context, "else_branch");
  Data outputs = then.outputs;
  if (outputs.size() != otherwise.outputs.size()) {
    throw ModelError("has branches with {} and {} outputs", outputs.size(), otherwise.outputs.size());
  }
  std::vector<std::optional<ItemType>> items;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (context.builder.knownElement(condition, 0))
      refuseRankThatFollowsSizes(then.outputs[i], otherwise.outputs[i]);
    items.push_back(mergedItems(then.outputs[i], otherwise.outputs[i]));
    then.give(i, items[i]);
    otherwise.give(i, items[i]);
  }
  const ir::Values results = ir::addIf(context.builder, condition, then.builder.finishUsed({}, then.results),
                                       otherwise.builder.finishUsed({}, otherwise.results));
  auto next = results.begin();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (std::holds_alternative<ir::Value>(outputs[i])) outputs[i] = *next++;
    if (items[i]) outputs[i] = PackedSequence{*next++, *next++, items[i]->shape};
  }
  return outputs;
}

/// Divides a body's outputs, from `first` on, into `carried` ones and those to stack.
Trip divideOutputs(const Data& outputs, size_t first, size_t carried) {
  if (outputs.size() < first + carried)
    throw ModelError("needs {} outputs from its body, which has {}", first + carried, outputs.size());
  Trip trip;
  for (size_t i = first; i < outputs.size(); ++i) {
    if (i < first + carried) {
      trip.carried.push_back(outputs[i]);
    } else {
      trip.stacked.push_back(tensorOf(outputs[i]));
    }
  }
  return trip;
}

Data allOf(Trip trip) {
  trip.carried.insert(trip.carried.end(), trip.stacked.begin(), trip.stacked.end());
  return std::move(trip.carried);
}

Expr tripCount(Context& context) {
  if (!context.has(0)) return sym::kMaxSize;
  // A loop that only its condition ends often has the largest integer here.
  const ir::Value limit = ops::maximum(context.builder, context.scalar(0), ops::integerScalar(DType::I64, 0));
  return context.size(ops::minimum(context.builder, limit, ops::integerScalar(DType::I64, sym::kMaxSize)));
}

Data loop(Context& context) {
  const auto declared = parametersOf(context.graph("body"));
  // A body may declare the trip number and the condition as scalars or as vectors of one.
  const auto shaped = [&](ir::Builder& builder, size_t input, const ir::Value& x) {
    const bool isVector =
        input < declared.size() && declared[input]->shape && declared[input]->shape->size() == 1;
    return isVector ? ops::reshape(builder, x, {1}) : x;
  };
  const auto body = [&](Context& inner, const Expr& trip, const Data& carried) {
    const ir::Value number = shaped(inner.builder, 0, ops::sizes(inner.builder, {trip}, {}));
    Data inputs{number, shaped(inner.builder, 1, ops::scalar(DType::Bool, 1))};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Data outputs = inner.convertGraph("body", inputs);
    Trip next = divideOutputs(outputs, 1, carried.size());
    next.condition = tensorOf(outputs[0]);
    return next;
  };
  const Data& inputs = context.data();
  const Data initial(inputs.begin() + std::min<int64_t>(2, std::ssize(inputs)), inputs.end());
  return allOf(addLoop(context, tripCount(context), initial, body, context.optional(1)));
}

/// Entry `position` of a list attribute whose entries are 0 by default.
int64_t entryOf(const Context& context, std::string_view name, size_t position) {
  const ir::Integers entries = context.integers(name);
  if (!entries.empty() && position >= entries.size())
    throw ModelError("has too few entries in {}", quote(name));
  return entries.empty() ? 0 : entries[position];
}

size_t stateCount(const Context& context, size_t inputCount) {
  const int64_t scanned = context.integer("num_scan_inputs");
  if (scanned < 1 || std::cmp_greater(scanned, inputCount))
    throw ModelError("cannot scan {} of its {} inputs", scanned, inputCount);
  return inputCount - scanned;
}

Trip scanSequences(const Context& context, const ir::Values& inputs) {
  const size_t states = stateCount(context, inputs.size());
  ir::Values sequences;
  for (size_t i = 0; i < inputs.size() - states; ++i) {
    ir::Value sequence =
        moveAxis(context.builder, inputs[states + i], entryOf(context, "scan_input_axes", i), 0);
    if (entryOf(context, context.opset < 9 ? "directions" : "scan_input_directions", i) != 0)
      sequence = reverseFirstAxis(context.builder, sequence);
    sequences.push_back(sequence);
    context.requireEqual(sequences[0]->type.shape[0], sequence->type.shape[0],
                         "scans inputs of length {} and {}");
  }
  const auto body = [&](Context& inner, const Expr& trip, Data arguments) {
    for (const ir::Value& sequence : sequences)
      arguments.emplace_back(sliceAt(inner.builder, sequence, 0, trip));
    return divideOutputs(inner.convertGraph("body", arguments), 0, states);
  };
  Trip result =
      addLoop(context, sequences[0]->type.shape[0], {inputs.begin(), inputs.begin() + states}, body);
  for (size_t i = 0; i < result.stacked.size(); ++i) {
    ir::Value& output = result.stacked[i];
    if (entryOf(context, "scan_output_directions", i) != 0)
      output = reverseFirstAxis(context.builder, output);
    output = moveAxis(context.builder, output, 0, entryOf(context, "scan_output_axes", i));
  }
  return result;
}

ir::Value padFirstAxis(ir::Builder& builder, const ir::Value& x, const Expr& size) {
  sym::Exprs after(x->type.rank());
  after[0] = size - x->type.shape[0];
  return ops::pad(builder, x, sym::Exprs(x->type.rank()), after, ops::scalar(x->type.dtype, 0));
}

/// In opset 8 every operand has a batch axis, and the first input gives each sequence's length.
Data scanBatch(Context& context) {
  const size_t inputCount = context.data().size();
  const ir::Shape& shape = context.ofRankAtLeast(std::max<size_t>(inputCount, 2) - 1, 2)->type.shape;
  const size_t states = stateCount(context, inputCount - 1);
  const auto body = [&](Context& inner, const Expr& row, const Data& /*carried*/) {
    const Expr length = inner.has(0) ? inner.size(sliceAt(inner.builder, inner[0], 0, row)) : shape[1];
    ir::Values inputs;
    for (size_t slot = 1; slot < inputCount; ++slot) {
      const ir::Value input = sliceAt(inner.builder, inner[slot], 0, row);
      inputs.push_back(slot <= states ? input : ops::sliceAxis(inner.builder, input, 0, 0, length));
    }
    Trip one = scanSequences(inner, inputs);
    for (ir::Value& output : one.stacked) output = padFirstAxis(inner.builder, output, shape[1]);
    return divideOutputs(allOf(one), 0, 0);
  };
  return allOf(addLoop(context, shape[0], {}, body));
}

Data scan(Context& context) {
  return context.opset < 9 ? scanBatch(context) : allOf(scanSequences(context, context.tensors()));
}

}  // namespace

Converters controlFlowConverters() {
  return {
      {"If", conditional},
      {"Loop", loop},
      {"Scan", scan},
  };
}

}  // namespace kiln::frontend::onnx
