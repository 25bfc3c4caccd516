#pragma once

#include <llvm/Target/TargetMachine.h>

#include <memory>

#include "codegen/target.h"

namespace kiln::codegen {

/// For the baseline CPU with the target's features added. One thread may use it at a time.
std::unique_ptr<llvm::TargetMachine> createTargetMachine(const Target& target);

}  // namespace kiln::codegen
