#pragma once

#include <llvm/IR/IRBuilder.h>

#include "codegen/target.h"
#include "loop/kernel.h"

// Arithmetic in LLVM IR, with every case that LLVM leaves undefined given the meaning of ir::Arithmetic.

namespace kiln::codegen {

/// In registers a bool is an i1, and a 16-bit float is its bits.
llvm::Type* registerType(llvm::LLVMContext& context, loop::Type type);

/// `dtype` is that of the last operand.
llvm::Value* emitApply(llvm::IRBuilder<>& builder, ir::Arithmetic op, DType dtype,
                       llvm::ArrayRef<llvm::Value*> operands);

llvm::Value* emitCast(llvm::IRBuilder<>& builder, const Target& target, llvm::Value* value, DType from,
                      loop::Type to);

}  // namespace kiln::codegen
