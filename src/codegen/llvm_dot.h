#pragma once

#include "codegen/target.h"

namespace llvm {
class IRBuilderBase;
class Value;
}  // namespace llvm

namespace kiln::codegen {

/// Tells the target's machine which dot products it has, and how fast they are.
void describeDots(Target& target);

/// loop::Instruction::Kind::Dot, with the best instructions that the target has.
llvm::Value* emitDot(llvm::IRBuilderBase& builder, const Target& target, DType term, llvm::Value* terms,
                     llvm::Value* words, llvm::Value* sums);

/// loop::Builder::roundToInteger, with which the sums of such dots become bytes again.
llvm::Value* emitRounding(llvm::IRBuilderBase& builder, const Target& target, llvm::Value* floats);

}  // namespace kiln::codegen
