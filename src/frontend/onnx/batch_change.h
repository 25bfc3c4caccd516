#pragma once

#include "frontend/onnx/context.h"

// A model exported at batch 1 has that 1 in its constants. While Import::batch is set, these functions put
// the batch size in its place and note each change; otherwise they change nothing. They go by likelihood:
// it is checkRowsIndependent that proves the outcome right.

namespace kiln::frontend::onnx {

/// The target for reshaping `from`, which may hold a -1 but no longer a 0 that copies.
ir::Shape reshapeOverBatch(const Context& context, const ir::Shape& from, ir::Shape target);

/// `target` with the batch size for each 1 at an axis where `like` has it. `what` names it in the note.
ir::Shape resizeOverBatch(const Context& context, std::string_view what, const ir::Shape& like,
                          ir::Shape target);

/// `x` repeated along each axis of size 1 where `like` has the batch size.
ir::Value repeatOverBatch(const Context& context, const ir::Value& x, const ir::Shape& like);

/// GatherND on each row of `x` by itself, if its first axis holds the rows one after another. Otherwise null.
ir::Value gatherOverBatch(const Context& context, const ir::Value& x, const ir::Value& indices);

/// Whether a slice that gives `size` elements of `extent` is meant to take the whole batch.
bool takesWholeBatch(const Context& context, const sym::Expr& extent, const sym::Expr& size);

}  // namespace kiln::frontend::onnx
