#pragma once

#include "frontend/onnx/context.h"

namespace kiln::frontend::onnx {

/// What one trip of a loop gives, and what the whole loop gives.
struct Trip {
  Data carried;
  /// The loop stacks these along a new first axis.
  ir::Values stacked;
  /// One bool that says whether to go on. Null means yes.
  ir::Value condition;
};

/// Builds one trip with the builder of `inner`.
using LoopBody = std::function<Trip(Context& inner, const sym::Expr& trip, const Data& carried)>;

/// Adds a loop of at most `count` trips, which starts only if `condition` is null or true. `body` is called
/// again, with more general types, until the types that it gives are those that it was given.
Trip addLoop(const Context& context, const sym::Expr& count, const Data& initial, const LoopBody& body,
             const ir::Value& condition = nullptr);

/// The slice at `position`, without that axis.
ir::Value sliceAt(ir::Builder& builder, const ir::Value& x, int64_t axis, const sym::Expr& position);
ir::Value reverseFirstAxis(ir::Builder& builder, const ir::Value& x);
/// The other axes keep their order.
ir::Value moveAxis(ir::Builder& builder, const ir::Value& x, int64_t from, int64_t to);

}  // namespace kiln::frontend::onnx
