#pragma once

#include <span>

#include "passes/named_pass.h"

// The passes that users run by name: `kiln.passes` and `kiln opt`. Their names and options never change.

namespace kiln::driver {

/// In the order of their names.
std::span<const passes::NamedPass> allPasses();

/// Throws an InputError that lists the near matches, among the passes and the caller's `otherNames`.
const passes::NamedPass& passNamed(std::string_view name, std::vector<std::string_view> otherNames = {});

}  // namespace kiln::driver
