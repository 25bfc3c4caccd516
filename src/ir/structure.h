#pragma once

#include "ir/module.h"

// The operators that the evaluator and the driver carry out themselves. They are the only source of
// symbols other than the inputs, and list those in Node::defines.

namespace kiln::ir {

/// Fails the run unless a Requirement holds. No inputs or outputs, and never dead.
extern const Op kRequire;

/// Sets each symbol of `defines` to one element of its i64 input, which has that many. No outputs.
/// A value outside its symbol's range fails the run.
extern const Op kReadSizes;

/// Runs blocks[0] if its one-element bool input is true, else blocks[1]; the outputs are that block's
/// results. An output dimension that is one of `defines` takes the size that the result has. Every other
/// dimension equals that of both results.
extern const Op kIf;

/// Runs blocks[0] for each value of the index defines[0], whose extent is the trip count.
///
/// The inputs are the first values of the block's parameters, and its first results are their next values.
/// A parameter's dimension that is one of `defines` may change from trip to trip. If the attribute
/// "conditional" is 1, the first parameter is a one-element bool and a trip starts only while it is true.
///
/// The outputs are the last values of the parameters, with the parameters' types, and then each further
/// result stacked along a new first axis. A stacked dimension that is one of `defines` takes the size that
/// it turns out to have (0 if no trip ran); a result that changes shape between trips fails the run.
extern const Op kLoop;

inline bool isStructural(const Op& op) { return !op.compute && !op.routine && !op.expand; }

Requirement requirementOf(const Node& require);

}  // namespace kiln::ir
