#pragma once

#include "passes/named_pass.h"

// A pass's options on a command line.

namespace kiln::passes {

/// Reads ":min_num_branches=2:to_batch=false". A + separates the names of a list. Throws InputError.
Options parseOptions(const NamedPass& pass, std::string_view text);

std::string toString(const Options& options);

}  // namespace kiln::passes
