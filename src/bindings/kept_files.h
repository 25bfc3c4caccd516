#pragma once

#include "ir/module.h"
#include "support/mapped_file.h"

// A Python program keeps a module for as long as it likes, and may meanwhile save another model over the file
// that the weights are views into. Reading those would then give other values, or a bus error.

namespace kiln::bindings {

/// Copies a small file. A large one is mapped, and watched. It may be called without the GIL.
std::shared_ptr<const MappedFile> openToKeep(const std::string& path);

/// Throws InputError if the module has weights in a file that has been written over. It needs the GIL.
void checkKeptFiles(const ir::Module& module);

}  // namespace kiln::bindings
