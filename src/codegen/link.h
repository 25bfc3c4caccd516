#pragma once

#include <span>
#include <string>

#include "codegen/object.h"

namespace kiln::codegen {

/// The bytes of a shared library, linked in this process. The same objects give the same bytes.
std::string linkLibrary(std::span<const Object> objects, const Target& target);

}  // namespace kiln::codegen
