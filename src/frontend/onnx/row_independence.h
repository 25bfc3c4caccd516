#pragma once

#include "ir/module.h"

namespace kiln::frontend::onnx {

/// Proves that each row of the outputs, along the axis of size `batch`, depends on the same row of the inputs
/// alone, and on neither its position nor the batch size. Row i is then what the module gives for row i as a
/// batch of 1. Throws a ModelError that names the node where the proof fails, and why.
void checkRowsIndependent(const ir::Module& module, const sym::Expr& batch);

}  // namespace kiln::frontend::onnx
