#pragma once

#include "ir/module.h"

namespace kiln::frontend::onnx {

/// The module with a number for one of the size symbols of its inputs. No loop may count to that size.
/// Throws a ModelError that names the node which cannot take the number.
ir::Module specialize(const ir::Module& module, const sym::Expr& symbol, int64_t size);

}  // namespace kiln::frontend::onnx
