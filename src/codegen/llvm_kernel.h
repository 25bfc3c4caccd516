#pragma once

#include <llvm/IR/Module.h>

#include <string>

#include "loop/kernel.h"

namespace kiln::codegen {

/// Adds an exported function with the signature of format::KernelFunction.
void emitKernel(llvm::Module& module, const loop::Kernel& kernel, const std::string& symbol);

}  // namespace kiln::codegen
