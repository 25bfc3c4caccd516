#pragma once

#include <functional>
#include <span>

#include "ir/builder.h"

// One time step of a recurrent layer. It takes the input's share of all gates, [batch, gates * hidden], and
// the states, and gives the next states. Steps are not operators, since an attribute cannot hold an
// activation.

namespace kiln::ops {

using Activation = std::function<ir::Value(ir::Builder&, const ir::Value&)>;

/// The weights and options of one direction.
struct RecurrentCell {
  sym::Expr hidden;
  /// [hidden, gates * hidden]
  ir::Value recurrence;
  /// Null unless the step must add it itself.
  ir::Value recurrentBias;
  /// Null, or an LSTM's [3 * hidden].
  ir::Value peepholes;
  /// Of the gates, of the candidate, and of an LSTM's memory.
  std::span<const Activation> activations;
  /// Bounds what the gates and the candidate are computed from.
  std::optional<double> clip;
  /// Whether a GRU resets after its product.
  bool resetsLast = false;
  /// Whether an LSTM forgets as much as it admits.
  bool couplesGates = false;

  /// The columns of `count` gates from `first` on.
  ir::Value gates(ir::Builder& builder, const ir::Value& x, int64_t first, int64_t count = 1) const;
  ir::Value activate(ir::Builder& builder, size_t function, ir::Value x) const;
};

using RecurrentStep = ir::Values(ir::Builder&, const RecurrentCell&, const ir::Value& input,
                                 const ir::Values& states);
/// A GRU's gates are update, reset and candidate. An LSTM's are input, output, forget and candidate.
RecurrentStep simpleStep, gruStep, lstmStep;

}  // namespace kiln::ops
