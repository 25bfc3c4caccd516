#include "ops/layers/recurrent.h"

#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"

namespace kiln::ops {

using namespace ir;

namespace {

Value oneMinus(Builder& builder, const Value& x) { return sub(builder, scalar(x->type.dtype, 1), x); }

}  // namespace

Value RecurrentCell::gates(Builder& builder, const Value& x, int64_t first, int64_t count) const {
  return sliceAxis(builder, x, -1, first * hidden, count * hidden);
}

Value RecurrentCell::activate(Builder& builder, size_t function, Value x) const {
  if (clip)
    x = minimum(builder, maximum(builder, x, scalar(x->type.dtype, -*clip)), scalar(x->type.dtype, *clip));
  return activations[function](builder, x);
}

Values simpleStep(Builder& builder, const RecurrentCell& cell, const Value& input, const Values& states) {
  return {cell.activate(builder, 0, add(builder, matmul(builder, states[0], cell.recurrence), input))};
}

Values gruStep(Builder& builder, const RecurrentCell& cell, const Value& input, const Values& states) {
  const Value& hidden = states[0];
  Value recurrent =
      matmul(builder, hidden, cell.resetsLast ? cell.recurrence : cell.gates(builder, cell.recurrence, 0, 2));
  if (cell.recurrentBias) recurrent = add(builder, recurrent, cell.recurrentBias);
  const auto gate = [&](int64_t position) {
    const Value own = cell.gates(builder, input, position);
    return cell.activate(builder, 0, add(builder, own, cell.gates(builder, recurrent, position)));
  };
  const Value update = gate(0);
  const Value reset = gate(1);
  const Value past = cell.resetsLast ? cell.gates(builder, recurrent, 2) : hidden;
  Value remembered = mul(builder, reset, past);
  if (!cell.resetsLast) remembered = matmul(builder, remembered, cell.gates(builder, cell.recurrence, 2));
  const Value candidate = cell.activate(builder, 1, add(builder, remembered, cell.gates(builder, input, 2)));
  const Value kept = mul(builder, update, hidden);
  return {add(builder, mul(builder, oneMinus(builder, update), candidate), kept)};
}

Values lstmStep(Builder& builder, const RecurrentCell& cell, const Value& input, const Values& states) {
  const Value sums = add(builder, matmul(builder, states[0], cell.recurrence), input);
  const auto gate = [&](int64_t position, const Value& memory) {
    Value sum = cell.gates(builder, sums, position);
    if (cell.peepholes)
      sum = add(builder, sum, mul(builder, cell.gates(builder, cell.peepholes, position), memory));
    return cell.activate(builder, 0, sum);
  };
  const Value admit = gate(0, states[1]);
  const Value forget = cell.couplesGates ? oneMinus(builder, admit) : gate(2, states[1]);
  const Value admitted = mul(builder, admit, cell.activate(builder, 1, cell.gates(builder, sums, 3)));
  const Value memory = add(builder, mul(builder, forget, states[1]), admitted);
  const Value output = gate(1, memory);
  return {mul(builder, output, cell.activations[2](builder, memory)), memory};
}

}  // namespace kiln::ops
