#pragma once

#include <optional>

#include "codegen/target.h"

namespace kiln::codegen::gpu {

/// Understands "cuda" and "opencl", with a colon and options between commas: a card such as sm_90, and tf32.
/// Plain "cuda" is for the card that `installedCard` gives. Absent if the name starts with neither.
std::optional<Target> resolveGpuTarget(const std::string& name, int (*installedCard)());

}  // namespace kiln::codegen::gpu
