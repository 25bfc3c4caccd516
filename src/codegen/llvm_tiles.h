#pragma once

#include <llvm/IR/IRBuilder.h>

#include "loop/kernel.h"

namespace kiln::codegen {

/// loop::Instruction::Kind::Tile. `memory` is the pointer and the pitch, if it has them.
void emitTileInstruction(llvm::IRBuilderBase& builder, const loop::Instruction& instruction,
                         llvm::ArrayRef<llvm::Value*> memory);

/// Has the function set up the tile registers when it starts, since another library may have used this
/// thread's in between, and give them back when it returns.
void bracketTileUse(llvm::Function& function);

}  // namespace kiln::codegen
