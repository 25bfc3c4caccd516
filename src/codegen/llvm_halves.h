#pragma once

#include <llvm/IR/IRBuilder.h>

#include "codegen/target.h"

// Conversions between float32 and the bits of float16. For a CPU that has no instructions for them, LLVM
// would call functions that GCC's library has only since version 12, so they are spelled out.

namespace kiln::codegen {

llvm::Value* emitFromHalf(llvm::IRBuilderBase& builder, const Target& target, llvm::Value* bits);

/// Ties go to even.
llvm::Value* emitToHalf(llvm::IRBuilderBase& builder, const Target& target, llvm::Value* floats);

}  // namespace kiln::codegen
