#pragma once

#include <vector>

#include "cli/commands.h"
#include "runtime/signature.h"

namespace kiln::cli {

/// The tensors to run on, in the signature's order: those in the given files, or else random ones.
std::vector<Tensor> gatherInputs(const runtime::Signature& signature, const ExecutionArguments& arguments);

}  // namespace kiln::cli
