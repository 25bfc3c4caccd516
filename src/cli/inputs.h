#pragma once

#include <vector>

#include "cli/commands.h"
#include "runtime/model.h"

namespace kiln::cli {

inline runtime::Options runtimeOptionsOf(const ExecutionArguments& arguments) {
  return {.threads = arguments.threads, .device = arguments.device, .python = arguments.python};
}

/// The tensors to run on, in the signature's order: those in the given files, or else random ones.
std::vector<Tensor> gatherInputs(const runtime::Signature& signature, const ExecutionArguments& arguments);

}  // namespace kiln::cli
