#pragma once

#include <string>

#include "codegen/target.h"
#include "loop/kernel.h"

namespace kiln::codegen {

struct Object {
  /// An ELF object file.
  std::string bytes;
  /// Only with `withListings`.
  std::string llvmIr;
  std::string assembly;
};

/// Compiles one kernel to an object that exports `symbol`. Calls may run at the same time.
Object compileKernel(const loop::Kernel& kernel, const std::string& symbol, const Target& target,
                     bool withListings);

/// An object that defines nothing.
Object emptyObject(const Target& target);

}  // namespace kiln::codegen
